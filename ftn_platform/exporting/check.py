"""Comparing an export with its model."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ftn_platform.errors import JobError
from ftn_platform.inference import Dial
from ftn_platform.networks import probe_input

# A quarter of an 8-bit step.
_TOLERANCE = 1e-3
# Even and odd, upright and lying, and none the size that a graph is traced at.
_SIZES = ((64, 96), (53, 37), (9, 14))


@torch.no_grad()
def difference(dial: Dial, exported: Callable[[Tensor, float], Tensor], alphas: Sequence[float]) -> float:
    """The largest difference between the outputs of the two. Raises if it could be seen."""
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
                raise _unequal(x, f"fails with {first_line(error)}") from None
            if not gap <= _TOLERANCE * max(expected.abs().max().item(), 1):
                raise _unequal(x, f"differs from the model by {gap:.2g}")
            worst = max(worst, gap)
    return worst


def first_line(error: BaseException) -> str:
    """Of the first cause."""
    while error.__cause__:
        error = error.__cause__
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"


def _unequal(x: Tensor, how: str) -> JobError:
    return JobError(f"Nothing was written, because on a {x.shape[3]}×{x.shape[2]} image the export {how}.")
