"""Finding what a model got right or wrong for the wrong reason, and repairing it."""
