"""What the workflow needs of an experiment tracker."""

from collections.abc import Mapping
from typing import Protocol

from upath import UPath


class Tracker(Protocol):
    def open(self, key: str, name: str, parent: str | None = None) -> tuple[str, bool]:
        """The id of the run with this `key`, made if need be, and whether it has finished."""

    def describe(self, run: str, parameters: Mapping[str, str], tags: Mapping[str, str]) -> None: ...

    def log(self, run: str, steps: Mapping[int, Mapping[str, float]]) -> None: ...

    def attach(self, run: str, name: str, content: bytes) -> None: ...

    def set_status(self, run: str, status: str) -> None:
        """RUNNING, FINISHED, FAILED or KILLED."""

    def register(self, run: str, key: str, folder: UPath, description: str, tags: Mapping[str, str]) -> str:
        """The address of the one version with this `key`, made from the saved model in `folder` if need be."""


class Untracked(Tracker):
    """Records nothing. A model's address is its folder."""

    def open(self, key: str, name: str, parent: str | None = None) -> tuple[str, bool]:
        return "", False

    def describe(self, run: str, parameters: Mapping[str, str], tags: Mapping[str, str]) -> None:
        pass

    def log(self, run: str, steps: Mapping[int, Mapping[str, float]]) -> None:
        pass

    def attach(self, run: str, name: str, content: bytes) -> None:
        pass

    def set_status(self, run: str, status: str) -> None:
        pass

    def register(self, run: str, key: str, folder: UPath, description: str, tags: Mapping[str, str]) -> str:
        return str(folder)
