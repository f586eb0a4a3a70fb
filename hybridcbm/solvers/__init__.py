"""Two ways to fit the dynamic bank and the head: `paper`, the reference, and `fast`."""
