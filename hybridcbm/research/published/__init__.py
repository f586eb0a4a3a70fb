"""Numbers that others published. Any number elsewhere in `research` is a choice of our own."""
