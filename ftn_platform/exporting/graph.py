"""A dial as an ONNX graph for images of any size."""

import io
import logging
import warnings
from contextlib import redirect_stderr, redirect_stdout

import numpy as np
import onnxruntime
import torch
from torch import Tensor, nn

from ftn_platform.errors import JobError
from ftn_platform.exporting.check import difference, first_line
from ftn_platform.inference import Dial
from ftn_platform.networks import clone, probe_input


class AtAlpha(nn.Module):
    """α is fixed, or else the second input. It leaves out the dial's checks, which a graph cannot hold."""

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


def as_onnx(dial: Dial, alpha: float | None) -> tuple[bytes, float]:
    """The file's content, and how far ONNX Runtime's outputs are from the model's."""
    _ = dial.train_mode_modules  # Found now, and not while tracing.
    # Where a network pads only if it must, an awkward size makes the graph hold the padding.
    inputs = {
        "image": probe_input(dial, 1, dial.traits.colours, *(side + -side % dial.traits.padding for side in (131, 197)))
    }
    if alpha is None:
        inputs["alpha"] = torch.tensor(0.5)
    try:
        content = _convert(AtAlpha(dial, alpha).eval(), inputs)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise JobError(f"This network has no ONNX form ({first_line(error)}). Export a checkpoint.") from None

    def run(x: Tensor, value: float) -> Tensor:
        given = {"image": x.numpy(), "alpha": np.array(value, np.float32)}
        return torch.from_numpy(session.run(None, {name: given[name] for name in inputs})[0])

    return content, difference(dial, run, (0, 0.4, 1) if alpha is None else (alpha,))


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
