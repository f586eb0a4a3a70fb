"""The paper's data sets, by name. `catalogue` imports nothing heavy; `reading` does the work."""
