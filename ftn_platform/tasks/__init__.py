"""What a network is trained to do, and what a level means for it."""

from ftn_platform.config import Registry
from ftn_platform.tasks.camera import Camera
from ftn_platform.tasks.dejpeg import DeJPEG
from ftn_platform.tasks.denoise import Denoise
from ftn_platform.tasks.interpolation import Interpolation
from ftn_platform.tasks.paired import Paired
from ftn_platform.tasks.restoration import Restoration
from ftn_platform.tasks.style import Style
from ftn_platform.tasks.super_resolution import SuperResolution
from ftn_platform.tasks.task import Criterion, Task

TASKS = Registry[Task]("task", Task, Denoise, Camera, DeJPEG, SuperResolution, Style, Paired, Interpolation)

__all__ = [
    "TASKS",
    "Camera",
    "Criterion",
    "DeJPEG",
    "Denoise",
    "Interpolation",
    "Paired",
    "Restoration",
    "Style",
    "SuperResolution",
    "Task",
]
