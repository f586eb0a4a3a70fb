"""What lies on disk or on the Hub."""
