"""`ftn apply`"""

import os
import re
from argparse import Namespace
from pathlib import PurePosixPath

from upath import UPath

from ftn_platform import storage
from ftn_platform.api import load
from ftn_platform.cli.reply import Reply
from ftn_platform.data import images_among, list_files, no_images
from ftn_platform.errors import UserError
from ftn_platform.images import SUFFIXES, Picture, check_file_size, decode, encode
from ftn_platform.inference import Processor, ready
from ftn_platform.progress import StepBars
from ftn_platform.storage import printable


def run(arguments: Namespace) -> Reply:
    mask = storage.locate(arguments.alpha_map) if arguments.alpha_map else None
    routes = _routes(arguments.inputs, arguments.out)
    _check_routes(routes, mask)
    dial = ready(load(arguments.model))
    auto = arguments.level == "auto"
    alpha = arguments.alpha if auto or arguments.level is None else dial.alpha_for(arguments.level)
    fixed = None if auto else Processor(dial, decode(_read(mask), printable(mask)) if mask else alpha)
    levels: dict[str, float] = {}

    def process(source: UPath) -> Picture:
        picture = decode(file := _read(source), printable(source))
        if fixed:
            return fixed(picture)
        levels[printable(source)] = level = dial.estimate_level(picture, file)
        return Processor(dial, dial.alpha_for(level))(picture)

    written: dict[object, str] = {}
    failures = {}
    with StepBars() as bars:
        for done, (source, target) in enumerate(routes, 1):
            try:
                # Only the disk knows whether it takes a.png and A.png for one name.
                if twin := written.get(_identity(target)):
                    raise UserError(f"{target} is the same file as {twin} on this disk. Rename one of the inputs.")
                _write(target, encode(process(source), target.suffix))
                written[_identity(target)] = printable(target)
            except UserError as error:
                if len(routes) == 1:
                    raise
                failures[printable(source)] = str(error)
                bars.say(printable(source.name), f"failed. {error}")
            bars.advance("images", done, len(routes))
    outputs = list(written.values())
    where = outputs[0] if len(routes) == 1 else f"{len(outputs)} of {len(routes)} images to {printable(arguments.out)}"
    if auto and len(routes) == 1:
        (level,) = levels.values()
        alpha, strength = dial.alpha_for(level), f"at level {level:g}"
        if dial.task and level in dial.task.levels:
            strength += ", the nearest that this model serves"
    elif auto:
        strength = "at each one's own level"
    else:
        strength = "with the α-map" if mask else f"at α = {alpha:.3g}"
    document = {"alpha": alpha, "levels": levels, "outputs": outputs, "failures": failures}
    return Reply(document, [f"Wrote {where} {strength}."], failed=bool(failures))


def _read(path: UPath) -> bytes:
    try:
        check_file_size(storage.retrying(path, path.stat).st_size, printable(path))
        return storage.retrying(path, path.read_bytes)
    except OSError as error:
        raise UserError(f"{printable(path)} cannot be read: {error.strerror}.") from None


def _write(path: UPath, content: bytes) -> None:
    try:
        storage.write_atomically(path, content)
    except OSError as error:
        raise UserError(f"{printable(path)} cannot be written: {error.strerror}.") from None


def _routes(inputs: list[str], destination: str) -> list[tuple[UPath, UPath]]:
    """Each input file with its output. Folders keep their structure; among several, each keeps its name."""
    out = storage.locate(destination)
    with storage.reaching(out):
        into_folder, onto_file = destination.endswith("/") or out.is_dir(), out.is_file()
    like_a_file = not into_folder and re.fullmatch(r"\.[a-z][a-z0-9]{2,3}", out.suffix.lower())
    routes = []
    for given in inputs:
        path, name = storage.locate(given), PurePosixPath(given).name
        with storage.reaching(path):
            is_file, is_folder = path.is_file(), path.is_dir()
        if not (is_file or is_folder):
            raise UserError(f"{given} does not exist. Give image files or folders.")
        if not is_file:
            if not (files := images_among(list_files(given))):
                raise no_images(given)
            folder = out / path.name if len(inputs) > 1 else out
            routes += [(path / file.name, folder / file.name) for file in files]
        elif len(inputs) == 1 and like_a_file:
            return [(path, _image_path(out))]
        else:
            routes.append((path, _image_path(out / name)))
    if onto_file:
        raise UserError(f"{out} is a file, and the output must be a folder. Choose another -o.")
    if like_a_file:
        raise UserError(
            f"These inputs need a folder, and {out.name} reads as a file. If it is a folder, end it with /."
        )
    return list(dict.fromkeys(routes))


def _image_path(path: UPath) -> UPath:
    if path.suffix.lower() not in SUFFIXES:
        raise UserError(f"{path.name} is not an image file that ftn can handle. Those end in {', '.join(SUFFIXES)}.")
    return path


def _check_routes(routes: list[tuple[UPath, UPath]], mask: UPath | None) -> None:
    inputs = {_identity(source) for source, _ in routes} | {mask and _identity(mask)}
    taken: dict[UPath, UPath] = {}
    for source, target in routes:
        if _identity(target) in inputs:
            raise UserError(f"Writing {target} would overwrite an input. Choose an -o outside the inputs.")
        if (other := taken.setdefault(target, source)) != source:
            raise UserError(f"{other} and {source} would both be written to {target}. Give their parent folder.")


def _identity(path: UPath) -> object:
    """Equal for two paths to one file, through links and on disks that ignore case."""
    if storage.is_local(path) and os.access(str(path), os.F_OK):
        status = path.stat()
        return status.st_dev, status.st_ino
    return path
