"""What a running job tells the process that launched it. The training loop's own events are in `training`."""

from collections.abc import Callable
from dataclasses import dataclass

from ftn_platform.training import TrainingEvent


@dataclass(frozen=True)
class Started:
    device: str


@dataclass(frozen=True)
class Warned:
    """A problem that the job goes on from, in a process whose log the user does not see."""

    text: str


@dataclass(frozen=True)
class Logged:
    """New output of a worker in another process."""

    rank: int
    text: bytes


@dataclass(frozen=True)
class Finished:
    reused: bool = False
    """An earlier command had done the job."""


@dataclass(frozen=True)
class Failed:
    """An error in the job, which a retry would only repeat."""

    reason: str


@dataclass(frozen=True)
class WorkerLost:
    """A process or a node has died. The job is retried from its checkpoint."""

    reason: str


@dataclass(frozen=True)
class LeaseLost:
    """The job has stopped because another sweep took it over."""


End = Finished | Failed | WorkerLost | LeaseLost
"""The last event of each attempt at a job."""
Event = Started | TrainingEvent | Warned | Logged | End
Emit = Callable[[Event], None]
