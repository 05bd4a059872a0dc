"""A dial as a file for other programs. Each file is checked against the model before it is written."""

import os

from upath import UPath

from ftn_platform import storage
from ftn_platform.errors import UserError
from ftn_platform.exporting.checkpoint import as_checkpoint
from ftn_platform.inference import Dial, check_alpha
from ftn_platform.networks import clone


def export(model: Dial, file: str | os.PathLike[str] | UPath, alpha: float | None = None) -> float:
    """Writes a `.safetensors` or `.pth` checkpoint at `alpha`, or an `.onnx` graph, where None makes α an input.

    Returns the largest difference between the file's output and the model's on the test images.
    """
    path = storage.locate(file)
    if (suffix := path.suffix.lower()) not in (".safetensors", ".pth", ".onnx"):
        raise UserError(f"{path.name} must end in .safetensors, .pth or .onnx.")
    if storage.retrying(path, path.is_dir):
        raise UserError(f"{path} is a folder. Give a file name.")
    if alpha is None and suffix != ".onnx":
        raise UserError("A checkpoint holds one strength. Give --alpha or --level, or export .onnx with α as an input.")
    dial, alpha = clone(model).cpu().float().eval(), None if alpha is None else check_alpha(alpha)
    if suffix == ".onnx":
        from ftn_platform.exporting.graph import as_onnx

        content, difference = as_onnx(dial, alpha)
    else:
        assert alpha is not None
        content, difference = as_checkpoint(dial, alpha, suffix)
    storage.write_atomically(path, content)
    return difference
