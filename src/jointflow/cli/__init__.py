"""The `jointflow` command. Commands import the engine inside their bodies, so that `--help` is quick."""

from jointflow.cli.app import main

__all__ = ["main"]
