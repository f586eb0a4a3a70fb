"""One module a tab: its controls, and what each does."""
