"""The commands that compare models and put one into production."""

import argparse

from ftn_platform.cli.arguments.values import Command


def declare(command: Command) -> None:
    ui = command("ui", "Open the MLflow UI on this workspace.")
    ui.add_argument("--port", type=_port, default=5000, help="(default: %(default)s)")


def _port(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 2**16):
        raise argparse.ArgumentTypeError(f"'{text}' is not a port from 1 to 65535")
    return int(text)
