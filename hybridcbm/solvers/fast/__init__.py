"""The default solver. `solver.py` has its steps in order."""
