"""A whole sweep: the bases, then the adaptations, then the ranking."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ftn_platform import storage
from ftn_platform.workflow.claims import claim
from ftn_platform.workflow.comparison import compare, describe, rank
from ftn_platform.workflow.events import Emit, Event, Failed, Finished, Warned
from ftn_platform.workflow.journal import Journal
from ftn_platform.workflow.outbox import Outbox
from ftn_platform.workflow.plan import Job, Plan
from ftn_platform.workflow.tracker import Tracker
from ftn_platform.workflow.worker import places

Execute = Callable[[Sequence[Job], Emit], None]
"""Runs jobs that do not depend on each other. Each ends with a `Finished` or a `Failed` event."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    name: str
    run_id: str
    models: list[dict[str, Any]]
    """Best first."""
    failures: dict[str, str]
    """Reasons, by job name."""
    comparison: str
    """The folder of the sweep's tables and pictures."""


def run_sweep(plan: Plan, execute: Execute, tracker: Tracker, watch: Callable[[Job, Event], None]) -> Outcome:
    """Does what is left of `plan`. One job's failure stops only the jobs that need it."""
    with storage.waiting_out_outages(*(place for job in plan.jobs for place in places(job))):
        journal = Journal(plan, tracker)
        _run_stages(plan, execute, journal, watch)
        return _conclude(plan, journal)


def _run_stages(plan: Plan, execute: Execute, journal: Journal, watch: Callable[[Job, Event], None]) -> None:
    jobs = {job.key: job for job in plan.jobs}
    outbox = Outbox()

    def emit(key: str, event: Event) -> None:
        if isinstance(event, Warned):
            log.warning("%s: %s", jobs[key].name, event.text)
        outbox.put(partial(journal.record, jobs[key], event))
        watch(jobs[key], event)

    try:
        for stage in (plan.bases, plan.adaptations):
            _run_stage(stage, execute, emit)
        outbox.flush()
    except BaseException as error:
        outbox.put(partial(journal.close, "KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED"))
        raise
    finally:
        outbox.close()


def _conclude(plan: Plan, journal: Journal) -> Outcome:
    jobs = {job.key: job for job in plan.jobs}
    ranked = rank([job for job in plan.adaptations if job.key in journal.addresses])
    models = [{"uri": journal.addresses[job.key], "run_id": journal.runs[job.key], **describe(job)} for job in ranked]
    folder = plan.jobs[0].root / "comparisons" / f"{plan.name}-{plan.key[:8]}"
    files = compare(ranked) if ranked else {}
    for name, content in files.items():
        storage.write_atomically(folder / name, content)
    journal.conclude(models, files)
    failures = {jobs[key].name: reason for key, reason in journal.failures.items()}
    return Outcome(plan.name, journal.parent, models, failures, str(folder))


def _run_stage(stage: Sequence[Job], execute: Execute, emit: Emit) -> None:
    # Another sweep that shares a job waits here and then reuses it.
    with claim({job.checkpoints for job in stage if not job.done}):
        pending = []
        for job in stage:
            if job.done:
                emit(job.key, Finished(reused=True))
            elif job.base and not job.base.done:
                emit(job.key, Failed("Its base failed."))
            else:
                pending.append(job)
        if pending:
            execute(pending, emit)
