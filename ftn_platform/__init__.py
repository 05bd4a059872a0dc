"""Train image networks with a strength dial.

The names here are imported on first use, so that `ftn --help` does not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ftn_platform.api import (
        DNI,
        FTN,
        AdaFM,
        CFSNet,
        Dial,
        DynamicNet,
        FullFTN,
        JobError,
        UserError,
        adapt,
        attach,
        build_network,
        calibrate,
        export,
        load,
        promote,
        register,
        rollback,
        trainable,
    )

__all__ = [
    "DNI",
    "FTN",
    "AdaFM",
    "CFSNet",
    "Dial",
    "DynamicNet",
    "FullFTN",
    "JobError",
    "UserError",
    "adapt",
    "attach",
    "build_network",
    "calibrate",
    "export",
    "load",
    "promote",
    "register",
    "rollback",
    "trainable",
]


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module("ftn_platform.api"), name)
    raise AttributeError(f"module 'ftn_platform' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
