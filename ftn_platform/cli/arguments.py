"""The command line's grammar. It imports nothing heavy, so help and mistakes are answered at once."""

import argparse
from collections.abc import Sequence

_MODEL = "a saved folder, models:/NAME/VERSION or models:/NAME@ALIAS"
_DATA = "a folder, an archive, shards, div2k, coco, or an hf://, s3:// or https:// address"


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="ftn",
        description="Train image networks with a strength dial.",
        epilog="Start with: ftn sweep quickstart",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        subparser.add_argument("--json", action="store_true", help="print one JSON document")
        return subparser

    def add_overrides(subparser: argparse.ArgumentParser, example: str) -> None:
        subparser.add_argument("overrides", nargs="*", default=[], metavar="KEY=VALUE", help=f"such as {example}")

    sweep = command("sweep", "Train a base and its adaptations on Ray, then rank and register them.")
    sweep.add_argument("sweep", metavar="SWEEP", help="a YAML file, or a shipped sweep such as quickstart")
    add_overrides(sweep, "data.train=photos")

    train = command("train", "Train one base and one adaptation, without Ray.")
    train.add_argument("pipeline", metavar="PIPELINE", help="a YAML file, or a shipped pipeline such as quickstart")
    add_overrides(train, "method.groups=4")
    train.add_argument("--untracked", action="store_true", help="do without MLflow; the model is a folder")

    shards = command("shards", "Write images as webdataset shards with a manifest.")
    shards.add_argument("source", metavar="SOURCE", help=_DATA)
    shards.add_argument("out", metavar="OUT", help="a new or empty folder")

    evaluate = command("evaluate", "Score a model over levels and α on any images.")
    evaluate.add_argument("model", metavar="MODEL", help=_MODEL)
    evaluate.add_argument("data", metavar="DATA", help=f"clean images: {_DATA}")
    evaluate.add_argument("--levels", type=_levels, help="such as 20,50,80 (default: the calibrated ones)")
    add_overrides(evaluate, "task.clip=false")

    apply = command("apply", "Run a model on images.")
    apply.add_argument("model", metavar="MODEL", help=_MODEL)
    apply.add_argument("inputs", nargs="+", type=_path, metavar="INPUT", help="image files or folders")
    apply.add_argument("-o", "--out", type=_path, required=True, help="a folder, or an image file for one input file")
    strength = apply.add_mutually_exclusive_group(required=True)
    strength.add_argument("--alpha", type=_alpha, help="from 0 (the base) to 1")
    strength.add_argument("--level", type=float, help="a level such as σ, at its calibrated α")
    strength.add_argument("--alpha-map", type=_path, metavar="IMAGE", help="α per pixel: black is 0 and white is 1")

    ui = command("ui", "Open the MLflow UI on this workspace.")
    ui.add_argument("--port", type=_port, default=5000, help="(default: %(default)s)")

    if not argv or argv[0] not in commands.choices:
        return parser.parse_args(argv or ["--help"])
    # Only a parser without subcommands lets options stand between positional arguments.
    return commands.choices[argv[0]].parse_intermixed_args(argv[1:], argparse.Namespace(command=argv[0]))


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not a number such as 0.5") from None


def _alpha(text: str) -> float:
    if not 0 <= (alpha := _number(text)) <= 1:
        raise argparse.ArgumentTypeError(f"α must be from 0 to 1, but it is {text}; for a level, use --level")
    return alpha


def _path(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return text


def _levels(text: str) -> list[float]:
    return [_number(part) for part in text.strip("[], ").split(",")]


def _port(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 2**16):
        raise argparse.ArgumentTypeError(f"'{text}' is not a port from 1 to 65535")
    return int(text)
