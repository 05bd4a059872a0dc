"""What a network is trained to do, and what a level means for it."""

from ftn_platform.config import Registry
from ftn_platform.tasks.denoise import Denoise
from ftn_platform.tasks.task import Measure, Task

TASKS = Registry[Task]("task", Denoise)

__all__ = ["TASKS", "Denoise", "Measure", "Task"]
