"""What the commands' arguments share."""

import argparse
from collections.abc import Callable

Command = Callable[[str, str], argparse.ArgumentParser]
"""Adds a command with this name and summary."""

MODEL = "a saved folder, models:/NAME/VERSION or models:/NAME@ALIAS"
DATA = "a folder, an archive, shards, div2k, coco, or an hf://, s3:// or https:// address"


def add_overrides(parser: argparse.ArgumentParser, example: str) -> None:
    parser.add_argument("overrides", nargs="*", default=[], metavar="KEY=VALUE", help=f"such as {example}")


def number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not a number such as 0.5") from None


def path(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return text
