"""The one training loop, for every task, method and phase."""

from ftn_platform.training.checkpoints import Checkpoints
from ftn_platform.training.loop import Checkpointed, Progress, train
from ftn_platform.training.workers import Workers, check_gpus

__all__ = ["Checkpointed", "Checkpoints", "Progress", "Workers", "check_gpus", "train"]
