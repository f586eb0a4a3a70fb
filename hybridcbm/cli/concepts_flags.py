"""The flags of `hybridcbm concepts`."""

from argparse import ArgumentParser


def add(command: ArgumentParser) -> None:
    """Add them."""
