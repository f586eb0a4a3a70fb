"""The paper's evaluation: rival methods, experiments, and their tables and figures."""
