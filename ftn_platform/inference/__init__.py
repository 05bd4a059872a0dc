"""The model with a dial: calling it, saving it, and running it on pictures."""

from ftn_platform.inference.calibration import Calibration
from ftn_platform.inference.dial import Dial, attach, check_alpha, load_folder
from ftn_platform.inference.pictures import Processor, best_device, ready
from ftn_platform.inference.saved import read_weights, write_weights
from ftn_platform.inference.tiling import run_tiled

__all__ = [
    "Calibration",
    "Dial",
    "Processor",
    "attach",
    "best_device",
    "check_alpha",
    "load_folder",
    "read_weights",
    "ready",
    "run_tiled",
    "write_weights",
]
