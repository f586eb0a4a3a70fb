"""What a model learns from and is made of, as frozen records, and edits to it."""
