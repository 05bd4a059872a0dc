"""The `champion` alias of a registered model, and the history of its changes."""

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
from ftn_platform.tracking.store import check_writable, connect
from ftn_platform.tracking.versions import Version, find_version, looking_up

ALIAS = "champion"
FORMAT = 1
_HISTORY = "ftn.history."


def _user() -> str:
    try:
        return os.environ.get("MLFLOW_TRACKING_USERNAME") or getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return f"uid {os.getuid()}"


class AliasChange(Settings):
    """One promotion or rollback, as it is stored in a tag of the registered model."""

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


def champion_stack(history: Iterable[AliasChange]) -> list[int]:
    """The champions that no rollback has undone, oldest first, including those set by hand in MLflow."""
    stack: list[int] = []
    for change in history:
        if change.previous is not None and stack[-1:] != [change.previous]:
            stack.append(change.previous)
        if change.action == "promote":
            stack.append(change.version)
        else:
            while stack and stack[-1] != change.version:
                stack.pop()
    return stack


class ChampionAlias:
    """A snapshot of the alias: the `version` that it names, if any, and its `history`."""

    def __init__(self, name: str) -> None:
        self._name = name
        with looking_up(f"model called '{name}'"):
            self._client = connect()
            model = self._client.get_registered_model(name)
            records = sorted((key, text) for key, text in model.tags.items() if key.startswith(_HISTORY))
        self.history = [
            AliasChange(**storage.parse_document(UPath(key), FORMAT, text.encode())) for key, text in records
        ]
        self._next = int(records[-1][0].removeprefix(_HISTORY)) + 1 if records else 1
        self.version = find_version(f"models:/{name}/{model.aliases[ALIAS]}") if ALIAS in model.aliases else None

    def previous_version(self) -> Version:
        """The version that a rollback restores. Deleted versions are skipped."""
        with looking_up(f"model called '{self._name}'"):
            versions = self._client.search_model_versions(f"name = '{self._name}'")
        others = {Version(self._name, int(version.version)) for version in versions} - {self.version}
        for number in reversed(champion_stack(self.history)):
            if (version := Version(self._name, number)) in others:
                return version
        raise UserError(f"'{self._name}' has no earlier champion to go back to. `ftn promote` can name any version.")

    def apply(self, change: AliasChange) -> None:
        """Moves the alias and records that, unless another process has moved it since this snapshot."""
        check_writable()
        with storage.lock(storage.locate(storage.home() / "champion")):
            if (now := ChampionAlias(self._name)).version != self.version:
                raise UserError(f"The champion of '{self._name}' changed meanwhile. Run the command again.")
            record = json.dumps({"format": FORMAT, **change.model_dump()})
            with looking_up(f"version {change.version} of '{self._name}'"):
                # After a crash between the two, the change counts as made by hand, and a rollback still undoes it.
                self._client.set_registered_model_alias(self._name, ALIAS, str(change.version))
                self._client.set_registered_model_tag(self._name, f"{_HISTORY}{now._next:06d}", record)
        if change.action == "promote":
            event = "Forced" if change.forced else "Promoted"
            self.tag_version(change.version, event, " ".join([change.why, *change.objections]))
        elif change.previous is not None:
            self.tag_version(change.previous, "Rolled back", change.why)

    def tag_version(self, number: int, event: str, why: str) -> None:
        """Sets the version's tag `gate`, so that its page in the UI says what last happened to it."""
        text = f"{event} by {_user()} on {datetime.now(UTC):%Y-%m-%d %H:%M} UTC. {why}"
        with looking_up(f"version {number} of '{self._name}'"):
            self._client.set_model_version_tag(self._name, str(number), "gate", text)
