"""The one training loop, for every task, method and phase."""

from ftn_platform.training.checkpoints import Checkpoints, request_checkpoint
from ftn_platform.training.interruptions import deferring_signals, stopping_on_sigterm
from ftn_platform.training.launch import exiting_on_failure, launch_workers
from ftn_platform.training.loop import Cancelled, Checkpointed, Profiled, Progress, Resumed, TrainingEvent, train
from ftn_platform.training.workers import Workers, check_gpus, has_compiler

__all__ = [
    "Cancelled",
    "Checkpointed",
    "Checkpoints",
    "Profiled",
    "Progress",
    "Resumed",
    "TrainingEvent",
    "Workers",
    "check_gpus",
    "deferring_signals",
    "exiting_on_failure",
    "has_compiler",
    "launch_workers",
    "request_checkpoint",
    "stopping_on_sigterm",
    "train",
]
