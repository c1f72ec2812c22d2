"""Flags in, summary out. Nothing here imports torch until a command runs."""

from sorespot.cli.commands import main

__all__ = ["main"]
