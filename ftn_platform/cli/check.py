"""`ftn check`"""

from argparse import Namespace
from dataclasses import asdict

from ftn_platform.cli.reply import Reply, table
from ftn_platform.config import load_sweep, parse_overrides


def run(arguments: Namespace) -> Reply:
    sweep = load_sweep(arguments.sweep, parse_overrides(arguments.overrides))

    from ftn_platform.orchestration.preflight import check_cluster

    findings = check_cluster(sweep)
    headings = ["check", "from", "result", "detail"]
    rows = [[each.check, each.place, "ok" if each.passed else "FAILED", each.detail] for each in findings]
    return Reply(
        {"checks": [asdict(finding) for finding in findings]},
        [table(headings, rows, text=headings)],
        failed=not all(finding.passed for finding in findings),
    )
