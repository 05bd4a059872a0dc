"""The `champion` alias of a registered model, and the record of its moves."""

import getpass
import json
import os
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Literal

from pydantic import Field
from upath import UPath

from ftn_platform import storage
from ftn_platform.config import Settings
from ftn_platform.errors import UserError
from ftn_platform.tracking.store import connect
from ftn_platform.tracking.versions import Version, find_version, looking_up

ALIAS = "champion"
FORMAT = 1
_HISTORY = "ftn.history."


def _user() -> str:
    try:
        return os.environ.get("MLFLOW_TRACKING_USERNAME") or getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return f"uid {os.getuid()}"


class Move(Settings):
    action: Literal["promote", "rollback"]
    version: int
    previous: int | None
    who: str = Field(default_factory=_user)
    when: str = Field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    why: str
    forced: bool = False
    objections: tuple[str, ...] = ()
    """What `--force` overrode."""
    score: float | None = None
    previous_score: float | None = None
    tolerance: float | None = None
    data: str | None = None
    """The fingerprint of the images that gave the scores."""


def succession(history: Iterable[Move]) -> list[int]:
    """The champions that no rollback has undone, oldest first. They include those that were set by hand."""
    line: list[int] = []
    for move in history:
        if move.previous is not None and line[-1:] != [move.previous]:
            line.append(move.previous)
        if move.action == "promote":
            line.append(move.version)
        else:
            while line and line[-1] != move.version:
                line.pop()
    return line


class Title:
    """Who holds the alias, and how it came to be, at the moment that this was made."""

    def __init__(self, name: str) -> None:
        self._name = name
        with looking_up(f"model called '{name}'"):
            self._client = connect()
            model = self._client.get_registered_model(name)
            records = sorted((key, text) for key, text in model.tags.items() if key.startswith(_HISTORY))
        self.history = [Move(**storage.parse_document(UPath(key), FORMAT, text.encode())) for key, text in records]
        self._next = int(records[-1][0].removeprefix(_HISTORY)) + 1 if records else 1
        self.holder = find_version(f"models:/{name}/{model.aliases[ALIAS]}") if ALIAS in model.aliases else None

    def predecessor(self) -> Version:
        """Whom a rollback restores. Deleted versions are passed over."""
        with looking_up(f"model called '{self._name}'"):
            versions = self._client.search_model_versions(f"name = '{self._name}'")
        others = {Version(self._name, int(version.version)) for version in versions} - {self.holder}
        for number in reversed(succession(self.history)):
            if (version := Version(self._name, number)) in others:
                return version
        raise UserError(f"'{self._name}' has no earlier champion to go back to. `ftn promote` can name any version.")

    def move(self, move: Move) -> None:
        """Refuses if another process has moved the alias since, as the decision was about the old holder."""
        with storage.lock(storage.locate(storage.home() / "champion")):
            if (now := Title(self._name)).holder != self.holder:
                raise UserError(f"The champion of '{self._name}' changed meanwhile. Run the command again.")
            record = json.dumps({"format": FORMAT, **move.model_dump()})
            with looking_up(f"version {move.version} of '{self._name}'"):
                # After a crash between the two, the move counts as made by hand, and a rollback still undoes it.
                self._client.set_registered_model_alias(self._name, ALIAS, str(move.version))
                self._client.set_registered_model_tag(self._name, f"{_HISTORY}{now._next:06d}", record)
        if move.action == "promote":
            self.note(move.version, "Forced" if move.forced else "Promoted", " ".join([move.why, *move.objections]))
        elif move.previous is not None:
            self.note(move.previous, "Rolled back", move.why)

    def note(self, number: int, event: str, why: str) -> None:
        """Says on a version's own page what last happened to it."""
        text = f"{event} by {_user()} on {datetime.now(UTC):%Y-%m-%d %H:%M} UTC. {why}"
        with looking_up(f"version {number} of '{self._name}'"):
            self._client.set_model_version_tag(self._name, str(number), "gate", text)
