"""`ftn promote`"""

import shlex
from argparse import Namespace
from typing import Any

from rich.table import Table

from ftn_platform.cli.reply import Reply, table
from ftn_platform.promotion.policy import promote, promote_once


def run(arguments: Namespace) -> Reply:
    options = {name: getattr(arguments, name) for name in ("reason", "data", "tolerance", "force", "dry_run")}
    return _reply(promote(arguments.model, **options))


def promote_winner(address: str) -> Reply:
    """Promotes the winner of a sweep, unless it is a former champion."""
    return _reply(promote_once(address, "It won its sweep."))


def _reply(result: dict[str, Any]) -> Reply:
    parts = [_scores(result)] if result.get("candidate") else []
    return Reply(result, [*parts, *result.get("objections", ()), _conclusion(result)], result["outcome"] == "refused")


def _scores(result: dict[str, Any]) -> Table:
    rows = [
        [
            f"{role}, version {address.rpartition('/')[2]}",
            f"{report['score']:.3f}",
            *(f"{level['score']:.2f}" for level in report["levels"]),
        ]
        for role, address in (("candidate", result["model"]), ("champion", result["previous"]))
        if (report := result[role])
    ]
    candidate = result["candidate"]
    inputs = (f"{level['input_score']:.2f}" for level in candidate["levels"])
    rows.append(["do nothing", f"{candidate['input_score']:.3f}", *inputs])
    levels = [f"level {level['level']:g}" for level in candidate["levels"]]
    return table(["", "whole path", *levels], rows, text=("",))


def _conclusion(result: dict[str, Any]) -> str:
    model = result["model"]
    match result["outcome"]:
        case "unchanged":
            return f"{model} is the champion already."
        case "skipped":
            return f"{model} has been the champion before, so it is not promoted again. `ftn promote` would do that."
        case "refused":
            return f"Refused {model}. `ftn promote --force` overrides, on the record."
        case "passed":
            return f"{model} would be promoted. Nothing was changed."
    name, record = model.split("/")[1], result["record"]
    if record["previous"]:
        hint = f"`ftn rollback {shlex.quote(name)}` restores version {record['previous']}."
    else:
        hint = f"Next: ftn serve {shlex.quote(f'models:/{name}@champion')}"
    return f"{model} is now the champion{', by force' * record['forced']}. {hint}"
