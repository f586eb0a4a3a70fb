"""What can be said of each class, and which of it names a vector."""
