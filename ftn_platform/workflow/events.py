"""What a running job tells the process that launched it."""

from collections.abc import Callable
from dataclasses import dataclass

from ftn_platform.training import TrainingEvent


@dataclass(frozen=True)
class Started:
    device: str


@dataclass(frozen=True)
class Finished:
    reused: bool = False
    """An earlier command had done the job."""


@dataclass(frozen=True)
class Failed:
    reason: str


@dataclass(frozen=True)
class Warned:
    """Trouble that the job goes on from, in a process whose log the user does not see."""

    text: str


Event = Started | TrainingEvent | Warned | Finished | Failed
Emit = Callable[[str, Event], None]
"""Takes a job's key and its event."""
