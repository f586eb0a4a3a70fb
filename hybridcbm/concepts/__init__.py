"""Candidate phrases, and names for dynamic concepts."""
