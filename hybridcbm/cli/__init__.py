"""The `hybridcbm` command: arguments to calls, one file a command."""

from hybridcbm.cli.command_line import main, main_for_training

__all__ = ["main", "main_for_training"]
