"""The commands that use one model."""

import argparse

from ftn_platform.cli.arguments.values import DATA, MODEL, Command, add_overrides, number, path


def declare(command: Command) -> None:
    evaluate = command("evaluate", "Score a model over levels and α on any images.")
    evaluate.add_argument("model", metavar="MODEL", help=f"{MODEL}; or a pretrained checkpoint, as it is")
    evaluate.add_argument("data", metavar="DATA", help=f"clean images: {DATA}")
    evaluate.add_argument("--levels", type=_levels, help="such as 20,50,80 (default: the calibrated ones)")
    add_overrides(evaluate, "task.clip=false")

    apply = command("apply", "Run a model on images.")
    apply.add_argument("model", metavar="MODEL", help=MODEL)
    apply.add_argument("inputs", nargs="+", type=path, metavar="INPUT", help="image files or folders")
    apply.add_argument("-o", "--out", type=path, required=True, help="a folder, or an image file for one input file")
    strength = apply.add_mutually_exclusive_group(required=True)
    strength.add_argument("--alpha", type=_alpha, help="from 0 (the base) to 1; -1 is usually off")
    strength.add_argument("--level", type=_level, help="a level such as σ, auto to estimate each image's, or off")
    strength.add_argument("--alpha-map", type=path, metavar="IMAGE", help="α per pixel: black is 0 and white is 1")
    existing = apply.add_mutually_exclusive_group()
    existing.add_argument("--force", action="store_true", help="replace outputs that exist")
    existing.add_argument("--skip-existing", action="store_true", help="keep outputs that exist, to resume a batch")
    apply.add_argument("--strip-metadata", action="store_true", help="drop EXIF, XMP and IPTC, such as the location")

    export = command("export", "Write a model as a plain checkpoint or as ONNX.")
    export.add_argument("model", metavar="MODEL", help=MODEL)
    export.add_argument("out", metavar="OUT", type=path, help="a .safetensors, .pth or .onnx file")
    strength = export.add_mutually_exclusive_group()
    strength.add_argument("--alpha", type=_alpha, help="from 0 (the base) to 1; without it, ONNX takes α as an input")
    strength.add_argument("--level", type=_fixed_level, help="a level such as σ, at its calibrated α, or off")
    export.add_argument("--force", action="store_true", help="replace OUT if it exists")


def _level(text: str) -> float | str:
    return "auto" if text.lower() == "auto" else _fixed_level(text)


def _fixed_level(text: str) -> float | str:
    return "off" if text.lower() == "off" else number(text)


def _alpha(text: str) -> float:
    if not -1 <= (alpha := number(text)) <= 2:
        raise argparse.ArgumentTypeError(
            f"α is from 0 to 1, or up to 1 beyond that towards off, but it is {text}; for a level, use --level"
        )
    return alpha


def _levels(text: str) -> list[float]:
    return [number(part) for part in text.strip("[], ").split(",")]
