"""`ftn promote`"""

import logging
import shlex
from argparse import Namespace
from typing import Any

from rich.table import Table

from ftn_platform.api import load
from ftn_platform.cli.arguments.release import TOLERANCE
from ftn_platform.cli.reply import Reply, table
from ftn_platform.errors import UserError
from ftn_platform.tracking import Move, Title, Version, find_version
from ftn_platform.workflow import Validation, Verdict, judge, other_images

log = logging.getLogger(__name__)


def run(arguments: Namespace) -> Reply:
    version = find_version(arguments.model)
    return promote(version, arguments.reason, arguments.data, arguments.tolerance, arguments.force, arguments.dry_run)


def promote_winner(address: str) -> Reply:
    """For a sweep. Run again, it does not undo a later promotion or a rollback."""
    version = find_version(address)
    title = Title(version.name)
    if title.holder != version and any(version.number in (move.version, move.previous) for move in title.history):
        line = f"{address} has been the champion before, so it is not promoted again. `ftn promote` would do that."
        return Reply(_document(version, title.holder, "skipped"), [line])
    return promote(version, "It won its sweep.")


def promote(
    version: Version,
    reason: str | None,
    data: str | None = None,
    tolerance: float = TOLERANCE,
    force: bool = False,
    dry_run: bool = False,
) -> Reply:
    title = Title(version.name)
    champion = title.holder
    if champion == version:
        return Reply(_document(version, champion, "unchanged"), [f"{version.address} is the champion already."])
    verdict = _verdict(version, champion, data, tolerance, force)
    ours, theirs, objections = verdict.candidate, verdict.champion, verdict.objections
    move = None
    if objections and not force:
        outcome, conclusion = "refused", f"Refused {version.address}. `ftn promote --force` overrides, on the record."
        if not dry_run:
            title.note(version.number, "Refused", " ".join(objections))
    elif dry_run:
        outcome, conclusion = "passed", f"{version.address} would be promoted. Nothing was changed."
    else:
        move = Move(
            action="promote",
            version=version.number,
            previous=champion.number if champion else None,
            why=reason or ("No reason was given." if force else "It passed the gate."),
            forced=force,
            objections=tuple(objections),
            score=ours.score if ours else None,
            previous_score=theirs.score if theirs else None,
            tolerance=tolerance,
            data=ours.protocol["data"] if ours else None,
        )
        title.move(move)
        alias, name = shlex.quote(f"models:/{version.name}@champion"), shlex.quote(version.name)
        hint = f"`ftn rollback {name}` restores version {champion.number}." if champion else f"Next: ftn serve {alias}"
        outcome, conclusion = "promoted", f"{version.address} is now the champion{', by force' * force}. {hint}"
    document = _document(version, champion, outcome) | {
        "objections": objections,
        "candidate": ours and ours.as_json(),
        "champion": theirs and theirs.as_json(),
        "record": move and move.model_dump(),
    }
    return Reply(document, [*_figures(verdict, version, champion), *objections, conclusion], outcome == "refused")


def _verdict(version: Version, champion: Version | None, data: str | None, tolerance: float, force: bool) -> Verdict:
    candidate = load(version.address)
    rivals = [rival for rival in (version, champion) if rival]
    named = other_images(data, candidate.task, {rival.address: rival.tags for rival in rivals}) if data else None
    try:
        validation = Validation.from_tags(version.tags)
        images = named or validation.open(candidate.task)
        log.info("Scoring %s on %d validation image(s)", " and ".join(rival.address for rival in rivals), len(images))
        return judge(candidate, load(champion.address) if champion else None, images, validation.crop, tolerance)
    except UserError as error:
        # Lost images or a damaged champion must not stand in the way of a repair.
        if not force:
            raise
        return Verdict([f"It could not be scored. {str(error)[:500]}"])


def _document(version: Version, champion: Version | None, outcome: str) -> dict[str, Any]:
    return {"model": version.address, "outcome": outcome, "previous": champion and champion.address}


def _figures(verdict: Verdict, version: Version, champion: Version | None) -> list[Table]:
    if not verdict.candidate:
        return []
    reports = {f"candidate, version {version.number}": verdict.candidate}
    if champion and verdict.champion:
        reports[f"champion, version {champion.number}"] = verdict.champion
    levels = [f"level {row.level:g}" for row in verdict.candidate.levels]
    rows = [
        [name, f"{report.score:.3f}", *(f"{row.metrics['score']:.2f}" for row in report.levels)]
        for name, report in reports.items()
    ]
    return [table(["", "whole path", *levels], rows, text=("",))]
