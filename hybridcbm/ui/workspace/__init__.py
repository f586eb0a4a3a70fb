"""One user's work, saved as it is made. docs/formats.md describes the folder."""
