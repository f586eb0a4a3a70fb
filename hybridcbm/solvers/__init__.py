"""Ways to fit the dynamic concepts and the head."""
