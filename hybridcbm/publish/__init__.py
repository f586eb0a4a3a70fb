"""A model as it leaves this package: for the Hub, a Space, or torch."""
