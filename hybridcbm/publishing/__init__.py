"""Models and Spaces, as they go to the Hub."""
