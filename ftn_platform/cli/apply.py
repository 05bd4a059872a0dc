"""`ftn apply`"""

from argparse import Namespace

import torch
from upath import UPath

from ftn_platform import storage
from ftn_platform.api import load
from ftn_platform.cli.reply import Reply
from ftn_platform.data.sources import list_images
from ftn_platform.errors import UserError
from ftn_platform.images import SUFFIXES, Picture, decode, encode
from ftn_platform.inference import Processor, best_device
from ftn_platform.progress import StepBars


def run(arguments: Namespace) -> Reply:
    mask = storage.locate(arguments.alpha_map) if arguments.alpha_map else None
    routes = _routes(arguments.inputs, storage.locate(arguments.out))
    _check_routes(routes, mask)
    dial = load(arguments.model).to(best_device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
    alpha = arguments.alpha if arguments.level is None else dial.alpha_for(arguments.level)
    process = Processor(dial, _read(mask) if mask else alpha)

    written, failures = [], {}
    with StepBars() as bars:
        for done, (source, target) in enumerate(routes, 1):
            try:
                storage.write_atomically(target, encode(process(_read(source)), target.suffix))
                written.append(str(target))
            except UserError as error:
                if len(routes) == 1:
                    raise
                failures[str(source)] = str(error)
                bars.say(source.name, f"failed. {error}")
            bars.advance("images", done, len(routes))
    where = written[0] if len(routes) == 1 else f"{len(written)} of {len(routes)} images to {arguments.out}"
    strength = "with the α-map" if mask else f"at α = {alpha:.3g}"
    document = {"alpha": alpha, "outputs": written, "failures": failures}
    return Reply(document, [f"Wrote {where} {strength}."], failed=bool(failures))


def _read(path: UPath) -> Picture:
    try:
        return decode(path.read_bytes(), str(path))
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None


def _routes(inputs: list[str], out: UPath) -> list[tuple[UPath, UPath]]:
    """Each input file with its output. Folders keep their structure; among several, each keeps its name."""
    routes = []
    for given in inputs:
        path = storage.locate(given)
        if not path.exists():
            raise UserError(f"{given} does not exist. Give image files or folders.")
        if path.is_dir():
            folder = out / path.name if len(inputs) > 1 else out
            routes += [(path / file.name, folder / file.name) for file in list_images(given)]
        elif len(inputs) == 1 and out.suffix.lower() in SUFFIXES and not out.is_dir():
            return [(path, out)]
        elif (named := out / UPath(given).name).suffix.lower() in SUFFIXES:
            routes.append((path, named))
        else:
            raise UserError(f"{given} is not an image file. Those end in {', '.join(SUFFIXES)}.")
    if out.is_file():
        raise UserError(f"{out} is a file, and the output must be a folder. Choose another -o.")
    return list(dict.fromkeys(routes))


def _check_routes(routes: list[tuple[UPath, UPath]], mask: UPath | None) -> None:
    inputs = {storage.locate(source) for source, _ in routes} | {mask}
    taken: dict[UPath, UPath] = {}
    for source, target in routes:
        if storage.locate(target) in inputs:
            raise UserError(f"Writing {target} would overwrite an input. Choose an -o outside the inputs.")
        if (other := taken.setdefault(target, source)) != source:
            raise UserError(f"{other} and {source} would both be written to {target}. Give their parent folder.")
