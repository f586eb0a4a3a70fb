"""The parts of the page. Each module has its actions, and draws its panels from the project."""
