"""Explanations and findings as files that a user can open and pass on."""
