"""Readers for what users bring: pictures, labels, class names and phrases."""
