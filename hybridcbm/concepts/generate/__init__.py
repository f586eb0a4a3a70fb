"""Candidate phrases from a language model."""
