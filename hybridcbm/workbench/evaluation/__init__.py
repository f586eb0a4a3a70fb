"""Measuring a model: accuracy, sparsity and interpretability."""
