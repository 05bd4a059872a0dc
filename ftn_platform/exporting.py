"""Exporting a dial as a checkpoint or as ONNX. Each file is checked against the model before it is written."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from upath import UPath

from ftn_platform import storage
from ftn_platform.errors import JobError, UserError, root_cause
from ftn_platform.inference import Dial
from ftn_platform.inference.own_networks import describe_base
from ftn_platform.networks import (
    METADATA_KEY,
    ExportMetadata,
    Pretrained,
    architecture_of,
    clone,
    decode_state,
    encode_state,
    probe_input,
    quiet_tracing,
)

if TYPE_CHECKING:
    from onnx import GraphProto, ModelProto

# A quarter of an 8-bit step.
_TOLERANCE = 1e-3
_ROUNDING = 5e-5
# Images, height and width: even and odd, portrait and landscape, and all unlike what a graph is traced at.
_SIZES = ((1, 64, 96), (1, 53, 37), (3, 32, 48), (1, 9, 14))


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


def base_checkpoint(dial: Dial) -> bytes:
    """The dial's base as a safetensors checkpoint, whatever its method."""
    return encode_state(dial.network.state_dict(), _metadata(dial, 0, rebuilds=True), ".safetensors")


def _metadata(dial: Dial, alpha: float | None, rebuilds: bool = False) -> ExportMetadata:
    """With `rebuilds`, it also describes the network."""
    values: dict[str, Any] = {"alpha": alpha}
    if rebuilds and (architecture := describe_base(dial)) and not isinstance(architecture, Pretrained):
        values["network"] = architecture.model_dump(mode="json")
    if (task := dial.task) and dial.calibration:
        table = dial.level_table
        values |= {"task": task.name, "levels": task.levels, "calibration": table.model_dump(exclude={"fade"})}
        if alpha in (0, 1):
            values["level"] = task.levels[int(alpha)]
        elif alpha is not None:
            values["level"] = float(f"{np.interp(alpha, table.alphas, table.levels):.4g}")
    return ExportMetadata(**values)


@torch.no_grad()
def _as_checkpoint(dial: Dial, alpha: float, suffix: str) -> tuple[bytes, float]:
    """The file's content, and how far a network loaded from it is from the model."""
    if not dial.folds:
        raise UserError(f"{dial.method.label} adds layers, so the base's architecture cannot hold it. Export .onnx.")
    if not 0 <= alpha <= 1:
        raise UserError(
            f"At α = {alpha:.3g} the output is blended with the input, which the base's architecture cannot hold. "
            "Export .onnx, or give an α from 0 to 1."
        )
    folded = dial.fold(alpha)
    folded(probe_input(dial, 1, dial.traits.colours, 64, 64))  # Brings weights that are derived at run time up to date.
    content = encode_state(folded.state_dict(), _metadata(dial, alpha, rebuilds=True), suffix)

    (state, _), architecture = decode_state(content), architecture_of(dial.network)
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
        alpha = image.new_full((), self.alpha or 0) if alpha is None else alpha
        alpha = alpha.clamp(*self.model.alpha_range)  # A graph cannot refuse a value.
        # In evaluation mode some networks use cached weights, which the graph would hold as constants.
        output = self.model.training_forward(image.clone(), inner := alpha.clamp(0, 1))
        return output if self.model.off_alpha is None else output.lerp(image, (alpha - inner).abs())


def _as_onnx(dial: Dial, alpha: float | None) -> tuple[bytes, float]:
    """The file's content, and how far ONNX Runtime's outputs are from the model's."""
    _ = dial.train_mode_modules  # Computes this cached property before tracing starts.
    # Some networks are written for one image at a time. SwinIR's traced batch is only slightly wrong at other sizes.
    with suppress(JobError):
        content, difference = _checked_onnx(dial, alpha, batched=True)
        if difference <= _ROUNDING:
            return content, difference
    return _checked_onnx(dial, alpha, batched=False)


def _checked_onnx(dial: Dial, alpha: float | None, batched: bool) -> tuple[bytes, float]:
    import onnxruntime  # Slow to import, and only this format needs it.

    # Some networks pad only when needed. Tracing at a prime size puts that padding into the graph.
    sides = (side + -side % dial.traits.padding for side in (131, 197))
    inputs = {"image": probe_input(dial, 2 if batched else 1, dial.traits.colours, *sides)}
    if alpha is None:
        inputs["alpha"] = torch.tensor(0.5)
    try:
        model = _convert(_Traceable(dial, alpha).eval(), inputs)
        if not batched:
            _loop_over_batch(model.graph)
        model.metadata_props.add(key=METADATA_KEY, value=_metadata(dial, alpha).as_text())
        content = model.SerializeToString()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise JobError(f"This network has no ONNX form ({root_cause(error)}). Export a checkpoint.") from None

    def run(x: Tensor, value: float) -> Tensor:
        given = {"image": x.numpy(), "alpha": np.array(value, np.float32)}
        return torch.from_numpy(session.run(None, {name: given[name] for name in inputs})[0])

    low, high = dial.alpha_range
    return content, _max_difference(dial, run, sorted({low, low / 2, 0, 0.4, 1, high}) if alpha is None else (alpha,))


@torch.no_grad()
def _convert(module: nn.Module, inputs: dict[str, Tensor]) -> "ModelProto":
    axes = {2: "height", 3: "width"} | ({0: "batch"} if len(inputs["image"]) > 1 else {})
    with quiet_tracing():
        program = torch.onnx.export(
            module,
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=["output"],
            dynamic_shapes=[axes, None][: len(inputs)],
            opset_version=18,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # Stack traces, with this machine's paths.
    return model


def _loop_over_batch(graph: "GraphProto") -> None:
    """Makes a graph for one image the body of a `Scan` over the batch."""
    from onnx import TensorProto, helper

    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [f"scan_{name}" if name in ("image", "output") else name for name in names]
    nodes = [
        helper.make_node("Constant", [], ["scan_axis"], value_ints=[0]),
        helper.make_node("Unsqueeze", ["scan_in", "scan_axis"], ["scan_image"]),
        *graph.node,
        helper.make_node("Squeeze", ["scan_output", "scan_axis"], ["scan_out"]),
    ]
    ends = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in ("scan_in", "scan_out"))
    body = helper.make_graph(nodes, "one_image", next(ends), next(ends))
    del graph.node[:], graph.value_info[:]
    graph.node.append(helper.make_node("Scan", ["image"], ["output"], body=body, num_scan_inputs=1))
    for value in (graph.input[0], graph.output[0]):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"


@torch.no_grad()
def _max_difference(dial: Dial, exported: Callable[[Tensor, float], Tensor], alphas: Sequence[float]) -> float:
    """The largest difference between the outputs of the dial and its export. Raises if it is over the tolerance."""
    worst, unit = 0.0, dial.traits.padding
    for count, height, width in _SIZES:
        x = probe_input(dial, count, dial.traits.colours, height + -height % unit, width + -width % unit)
        for alpha in alphas:
            try:
                expected = dial(x.clone(), alpha)
            except Exception:  # The network itself does not take this size.
                if (count, height, width) == _SIZES[0]:
                    raise
                continue
            try:
                gap = (exported(x, alpha) - expected).abs().max().item()
            except Exception as error:
                raise _mismatch(x, f"fails with {root_cause(error)}") from None
            if not gap <= _TOLERANCE * max(expected.abs().max().item(), 1):
                raise _mismatch(x, f"differs from the model by {gap:.2g}")
            worst = max(worst, gap)
    return worst


def _mismatch(x: Tensor, how: str) -> JobError:
    return JobError(f"Nothing was written, because on a {x.shape[3]}×{x.shape[2]} image the export {how}.")
