"""The flags of `hybridcbm reproduce`."""

from argparse import ArgumentParser


def add(command: ArgumentParser) -> None:
    """Add them."""
