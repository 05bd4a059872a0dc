"""The shapes of what jobs leave behind."""

from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor

Result = Mapping[str, Any]
"""An entry of `models` in the output of `ftn sweep --json`."""
Samples = Mapping[str, Tensor]
"""What `evaluation.analyses.samples` gives."""


def reported_split(results: Iterable[Result]) -> str:
    """`test` if every result has one, else `validation`."""
    return "test" if all("test" in result for result in results) else "validation"
