"""`ftn apply`"""

import logging
import os
import re
from argparse import Namespace
from functools import cache
from pathlib import PurePosixPath

from upath import UPath

from ftn_platform import storage
from ftn_platform.api import load
from ftn_platform.cli.reply import Reply
from ftn_platform.data import images_among, list_files, no_images
from ftn_platform.errors import UserError
from ftn_platform.images import SUFFIXES, Picture, check_file_size, decode, decode_for_output, encode
from ftn_platform.inference import Processor, to_best_device
from ftn_platform.progress import StepBars
from ftn_platform.storage import printable

log = logging.getLogger(__name__)


def run(arguments: Namespace) -> Reply:
    mask = storage.locate(arguments.alpha_map) if arguments.alpha_map else None
    files = _inputs_and_outputs(arguments.inputs, arguments.out)
    _check_no_collisions(files, mask)
    if not (arguments.force or arguments.skip_existing):
        _check_new([target for _, target in files])
    dial = to_best_device(load(arguments.model))
    auto = arguments.level == "auto"
    if auto:
        dial.check_estimates()
    alpha = arguments.alpha if auto or arguments.level is None else dial.alpha_for(arguments.level)
    fixed = None if auto else Processor(dial, decode(_read(mask), printable(mask)) if mask else alpha)
    levels: dict[str, float] = {}
    estimates: dict[str, float] = {}

    def process(source: UPath, suffix: str) -> Picture:
        file = _read(source)
        picture = decode_for_output(file, printable(source), suffix, dial.traits.scale, not arguments.strip_metadata)
        if fixed:
            return fixed(picture)
        estimates[name := printable(source)] = estimate = dial.estimate_level(picture, file)
        levels[name] = level = dial.level_table.clamp(estimate)
        if level != estimate:
            log.warning("%s is at about level %g, beyond this model's range, so it gets %g.", name, estimate, level)
        return Processor(dial, dial.alpha_for(level))(picture)

    finished: dict[object, str] = {}
    outputs, skipped, failures = [], [], {}
    with StepBars() as bars:
        for done, (source, target) in enumerate(files, 1):
            try:
                # On a case-insensitive file system, a.png and A.png are one file.
                if other := finished.get(_identity(target)):
                    raise UserError(f"{target} is the same file as {other} on this disk. Rename one of the inputs.")
                if arguments.skip_existing and _exists(target):
                    skipped.append(printable(target))
                else:
                    content = encode(process(source, target.suffix), target.suffix)
                    if not arguments.force:
                        _check_new([target])  # It may have appeared since the start.
                    _write(target, content)
                    outputs.append(printable(target))
                finished[_identity(target)] = printable(target)
            except UserError as error:
                if len(files) == 1:
                    raise
                failures[printable(source)] = str(error)
                bars.say(printable(source.name), f"failed. {error}")
            bars.advance("images", done, len(files))
    single = len(outputs) == len(files) == 1
    where = outputs[0] if single else f"{len(outputs)} of {len(files)} images to {printable(arguments.out)}"
    if auto and single:
        (level,) = levels.values()
        alpha, strength = dial.alpha_for(level), f"at level {level:g}"
    elif auto:
        strength = "at level " + " to ".join(
            dict.fromkeys(f"{end(levels.values(), default=0):g}" for end in (min, max))
        )
    else:
        strength = "with the α-map" if mask else f"at α = {alpha:.3g}"
    document = {"alpha": alpha, "levels": levels, "estimates": estimates}
    document |= {"outputs": outputs, "skipped": skipped, "failures": failures}
    kept = f" Skipped {len(skipped)} that existed." if skipped else ""
    return Reply(document, [f"Wrote {where} {strength}.{kept}"], failed=bool(failures))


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


def _inputs_and_outputs(inputs: list[str], destination: str) -> list[tuple[UPath, UPath]]:
    """Each input file with its output. Folders keep their structure; among several, each keeps its name."""
    out = storage.locate(destination)
    with storage.reaching(out):
        into_folder, onto_file = destination.endswith("/") or out.is_dir(), out.is_file()
    like_a_file = not into_folder and re.fullmatch(r"\.[a-z][a-z0-9]{2,3}", out.suffix.lower())
    files = []
    for given in inputs:
        path, name = storage.locate(given), PurePosixPath(given).name
        with storage.reaching(path):
            is_file, is_folder = path.is_file(), path.is_dir()
        if not (is_file or is_folder):
            raise UserError(f"{given} does not exist. Give image files or folders.")
        if not is_file:
            folder = out / path.name if len(inputs) > 1 else out
            files += [(path / image, folder / image) for image in _images_in(given, out)]
        elif len(inputs) == 1 and like_a_file:
            return [(path, _image_path(out))]
        else:
            files.append((path, _image_path(out / name)))
    if onto_file:
        raise UserError(f"{out} is a file, and the output must be a folder. Choose another -o.")
    if like_a_file:
        raise UserError(
            f"These inputs need a folder, and {out.name} reads as a file. If it is a folder, end it with /."
        )
    return list(dict.fromkeys(files))


def _images_in(given: str, out: UPath) -> list[str]:
    """The relative names of the images in the folder `given`, less those in an output folder that lies inside it."""
    root = storage.locate(given)
    if _identity(root) == _identity(out):
        raise UserError(f"Writing to {out} would overwrite an input, as that folder is one. Choose another -o.")

    @cache
    def is_output(folder: PurePosixPath) -> bool:
        return _is_within(storage.locate(root / str(folder)) if folder.parts else root, out)

    files = list_files(given)
    if not _is_within(root, out):
        listed, files = len(files), [file for file in files if not is_output(PurePosixPath(file.name).parent)]
        if len(files) < listed:
            log.info("Left out %d file(s) in %s, which is the output folder.", listed - len(files), printable(out))
    if not (images := images_among(files)):
        raise no_images(given)
    return [image.name for image in images]


def _is_within(path: UPath, folder: UPath) -> bool:
    return _identity(folder) in map(_identity, (path, *path.parents))


def _image_path(path: UPath) -> UPath:
    if path.suffix.lower() not in SUFFIXES:
        raise UserError(f"{path.name} is not an image file that ftn can handle. Those end in {', '.join(SUFFIXES)}.")
    return path


def _check_no_collisions(files: list[tuple[UPath, UPath]], mask: UPath | None) -> None:
    inputs = {_identity(source) for source, _ in files} | {mask and _identity(mask)}
    taken: dict[UPath, UPath] = {}
    for source, target in files:
        if _identity(target) in inputs:
            raise UserError(f"Writing {target} would overwrite an input. Choose an -o outside the inputs.")
        if (other := taken.setdefault(target, source)) != source:
            raise UserError(f"{other} and {source} would both be written to {target}. Give their parent folder.")


def _check_new(targets: list[UPath]) -> None:
    if existing := list(filter(_exists, targets)):
        more = f", and so do {len(existing) - 1} more of the outputs" if len(existing) > 1 else ""
        resume = ", or --skip-existing to resume" if len(targets) > 1 else ""
        raise UserError(
            f"{printable(existing[0])} exists{more}. Choose another -o, or pass --force to replace{resume}."
        )


def _exists(path: UPath) -> bool:
    """Whether writing to `path` would replace a file or a link."""
    if storage.is_local(path):
        return os.path.isfile(str(path)) or os.path.islink(str(path))  # noqa: PTH113, PTH114 (Path's can raise.)
    return storage.retrying(path, path.is_file)


def _identity(path: UPath) -> object:
    """Equal for two paths to one file, through links and on disks that ignore case."""
    if storage.is_local(path) and os.access(str(path), os.F_OK):
        status = path.stat()
        return status.st_dev, status.st_ino
    return str(path).rstrip("/")
