"""The command line's grammar. It imports nothing heavy, so help and mistakes are answered at once."""

import argparse
from collections.abc import Sequence
from importlib.metadata import version

from ftn_platform.cli.arguments import jobs, models, release


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="ftn",
        description="Train image networks with a strength dial.",
        epilog="Start with: ftn sweep quickstart",
    )
    # A checkout that is not installed has no version, and runs all the same.
    parser.add_argument("--version", action="version", version=version("ftn-platform") if "--version" in argv else "")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        subparser.add_argument("--json", action="store_true", help="print one JSON document")
        return subparser

    for group in (jobs, models, release):
        group.declare(command)

    if not argv or argv[0] not in commands.choices:
        return parser.parse_args(argv or ["--help"])
    # Only a parser without subcommands lets options stand between positional arguments.
    return commands.choices[argv[0]].parse_intermixed_args(argv[1:], argparse.Namespace(command=argv[0]))
