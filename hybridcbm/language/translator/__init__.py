"""The translator: from vectors to phrases."""
