"""Promotions and rollbacks. Each returns the dictionary that its command prints with `--json`."""

import math
import os
from typing import Any

from ftn_platform.errors import UserError
from ftn_platform.promotion import TOLERANCE
from ftn_platform.tracking import AliasChange, ChampionAlias, Version, find_version

_MAX_REASON = 500
_NO_REASON = "No reason was given."


def promote(
    model: str,
    *,
    reason: str | None = None,
    data: str | os.PathLike[str] | None = None,
    tolerance: float = TOLERANCE,
    force: bool = False,
    dry_run: bool = False,
) -> dict[str, Any]:
    """Makes `model` the champion if it passes the gate, or regardless with `force`. A refusal is not an error."""
    _check_reason(reason)
    if not 0 <= tolerance < math.inf:
        raise UserError(f"The tolerance is {tolerance}. Give a number from 0 up, such as {TOLERANCE}.")
    candidate = find_version(model)
    alias = ChampionAlias(candidate.name)
    champion = alias.version
    if champion == candidate:
        return _result(candidate, champion, "unchanged")

    from ftn_platform.promotion.gate import run_gate  # It imports torch, which a rollback should not wait for.

    gate = run_gate(candidate, champion, os.fspath(data) if data else None, tolerance, force)
    change = None
    if gate.objections and not force:
        outcome = "refused"
        if not dry_run:
            alias.tag_version(candidate.number, "Refused", " ".join(gate.objections))
    elif dry_run:
        outcome = "passed"
    else:
        outcome = "promoted"
        change = AliasChange(
            action="promote",
            version=candidate.number,
            previous=champion.number if champion else None,
            why=reason or (_NO_REASON if force else "It passed the gate."),
            forced=force,
            objections=tuple(gate.objections),
            score=gate.candidate.score if gate.candidate else None,
            previous_score=gate.champion.score if gate.champion else None,
            tolerance=tolerance,
            data=gate.candidate.protocol["data"] if gate.candidate else None,
        )
        alias.apply(change)
    return _result(candidate, champion, outcome) | {
        "objections": gate.objections,
        "candidate": gate.candidate and gate.candidate.as_json(),
        "champion": gate.champion and gate.champion.as_json(),
        "record": change and change.model_dump(mode="json"),
    }


def promote_once(model: str, reason: str) -> dict[str, Any]:
    """Promotes `model` unless it is a former champion, so that repeating a sweep never undoes a later decision."""
    candidate = find_version(model)
    alias = ChampionAlias(candidate.name)
    was_champion = any(candidate.number in (change.version, change.previous) for change in alias.history)
    if was_champion and alias.version != candidate:
        return _result(candidate, alias.version, "skipped")
    return promote(candidate.address, reason=reason)


def rollback(name: str, *, reason: str | None = None) -> dict[str, Any]:
    """Restores the previous champion of the registered model `name`, with no scoring."""
    _check_reason(reason)
    alias = ChampionAlias(name.removeprefix("models:/").removesuffix("@champion"))
    restored, replaced = alias.previous_version(), alias.version
    change = AliasChange(
        action="rollback",
        version=restored.number,
        previous=replaced.number if replaced else None,
        why=reason or _NO_REASON,
    )
    alias.apply(change)
    return {
        "model": restored.address,
        "previous": replaced and replaced.address,
        "record": change.model_dump(mode="json"),
    }


def _check_reason(reason: str | None) -> None:
    if reason and len(reason) > _MAX_REASON:
        raise UserError(f"The reason has {len(reason)} characters. Shorten it to {_MAX_REASON}.")


def _result(candidate: Version, champion: Version | None, outcome: str) -> dict[str, Any]:
    return {"model": candidate.address, "outcome": outcome, "previous": champion and champion.address}
