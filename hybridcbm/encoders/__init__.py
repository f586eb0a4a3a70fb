"""Frozen encoders behind one interface, with the picture loader and the cached embedder."""
