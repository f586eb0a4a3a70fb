"""Words: class names, the vocabulary, the translator and language models."""
