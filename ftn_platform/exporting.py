"""Exporting a dial as a checkpoint or as ONNX. Each file is checked against the model before it is written."""

import io
import logging
import os
import warnings
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, redirect_stdout

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from upath import UPath

from ftn_platform import storage
from ftn_platform.errors import JobError, UserError
from ftn_platform.inference import Dial
from ftn_platform.networks import architecture_of, clone, probe_input, read_state

# A quarter of an 8-bit step.
_TOLERANCE = 1e-3
# Even and odd, portrait and landscape, and all different from the size that a graph is traced at.
_SIZES = ((64, 96), (53, 37), (9, 14))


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
    dial, alpha = clone(model).cpu().float().eval(), None if alpha is None else model.check_alpha(alpha)
    if suffix == ".onnx":
        content, difference = _as_onnx(dial, alpha)
    else:
        assert alpha is not None
        content, difference = _as_checkpoint(dial, alpha, suffix)
    storage.write_atomically(path, content)
    return difference


@torch.no_grad()
def _as_checkpoint(dial: Dial, alpha: float, suffix: str) -> tuple[bytes, float]:
    """The file's content, and how far a network loaded from it is from the model."""
    if not dial.folds:
        raise UserError(f"{dial.method.label} adds layers, so the base's architecture cannot hold it. Export .onnx.")
    folded = dial.fold(alpha)
    folded(probe_input(dial, 1, dial.traits.colours, 64, 64))  # Brings weights that are derived at run time up to date.
    state = {name: tensor.contiguous().clone() for name, tensor in folded.state_dict().items()}
    if suffix == ".safetensors":
        content = safetensors.torch.save(state)
    else:
        torch.save(state, file := io.BytesIO())
        content = file.getvalue()

    state, architecture = read_state(content), architecture_of(dial.network)
    loaded = architecture.build_for(state).eval() if architecture else clone(dial.network)
    loaded.load_state_dict(state)
    return content, _max_difference(dial, lambda x, alpha: loaded(x.clone()), [alpha])


class _Traceable(nn.Module):
    """A dial without its input checks, which cannot be traced. α is fixed, or else the second input."""

    def __init__(self, dial: Dial, alpha: float | None) -> None:
        super().__init__()
        self.alpha = alpha
        self.model = (
            dial.fold(alpha) if alpha is not None and dial.folds and not dial.train_mode_modules else clone(dial)
        )

    def forward(self, image: Tensor, alpha: Tensor | None = None) -> Tensor:
        if not isinstance(self.model, Dial):
            return self.model(image.clone())
        # In evaluation mode some networks use cached weights, which the graph would hold as constants.
        return self.model.training_forward(
            image.clone(), image.new_full((), self.alpha or 0) if alpha is None else alpha
        )


def _as_onnx(dial: Dial, alpha: float | None) -> tuple[bytes, float]:
    """The file's content, and how far ONNX Runtime's outputs are from the model's."""
    import onnxruntime  # Slow to import, and only this format needs it.

    _ = dial.train_mode_modules  # Computes this cached property before tracing starts.
    # Some networks pad only when needed. Tracing at a prime size puts that padding into the graph.
    inputs = {
        "image": probe_input(dial, 1, dial.traits.colours, *(side + -side % dial.traits.padding for side in (131, 197)))
    }
    if alpha is None:
        inputs["alpha"] = torch.tensor(0.5)
    try:
        content = _convert(_Traceable(dial, alpha).eval(), inputs)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise JobError(f"This network has no ONNX form ({_root_cause(error)}). Export a checkpoint.") from None

    def run(x: Tensor, value: float) -> Tensor:
        given = {"image": x.numpy(), "alpha": np.array(value, np.float32)}
        return torch.from_numpy(session.run(None, {name: given[name] for name in inputs})[0])

    return content, _max_difference(dial, run, (0, 0.4, 1) if alpha is None else (alpha,))


@torch.no_grad()
def _convert(module: nn.Module, inputs: dict[str, Tensor]) -> bytes:
    logging.disable(logging.CRITICAL)  # The exporter reports each pass, and prints whole graphs when one fails.
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            program = torch.onnx.export(
                module,
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=["output"],
                dynamic_shapes=[{2: "height", 3: "width"}, None][: len(inputs)],
                opset_version=18,
                verbose=False,
            )
    finally:
        logging.disable(logging.NOTSET)
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # Stack traces, with this machine's paths.
    return model.SerializeToString()


@torch.no_grad()
def _max_difference(dial: Dial, exported: Callable[[Tensor, float], Tensor], alphas: Sequence[float]) -> float:
    """The largest difference between the outputs of the dial and its export. Raises if it is over the tolerance."""
    worst, unit = 0.0, dial.traits.padding
    for height, width in _SIZES:
        x = probe_input(dial, 1, dial.traits.colours, height + -height % unit, width + -width % unit)
        for alpha in alphas:
            try:
                expected = dial(x.clone(), alpha)
            except Exception:  # The network itself does not take this size.
                if (height, width) == _SIZES[0]:
                    raise
                continue
            try:
                gap = (exported(x, alpha) - expected).abs().max().item()
            except Exception as error:
                raise _mismatch(x, f"fails with {_root_cause(error)}") from None
            if not gap <= _TOLERANCE * max(expected.abs().max().item(), 1):
                raise _mismatch(x, f"differs from the model by {gap:.2g}")
            worst = max(worst, gap)
    return worst


def _root_cause(error: BaseException) -> str:
    """The type and the first line of the error at the root of the chain of causes."""
    while error.__cause__:
        error = error.__cause__
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"


def _mismatch(x: Tensor, how: str) -> JobError:
    return JobError(f"Nothing was written, because on a {x.shape[3]}×{x.shape[2]} image the export {how}.")
