"""The model with a dial: calling it, saving it, and running it on pictures."""

from ftn_platform.inference.dial import Calibration, Dial, attach, load_folder
from ftn_platform.inference.pictures import Processor, best_device, to_best_device
from ftn_platform.inference.saved_model import read_weights, write_weights
from ftn_platform.inference.tiling import run_tiled

__all__ = [
    "Calibration",
    "Dial",
    "Processor",
    "attach",
    "best_device",
    "load_folder",
    "read_weights",
    "run_tiled",
    "to_best_device",
    "write_weights",
]
