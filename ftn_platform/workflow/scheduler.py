"""The scheduler, which decides what runs next, and the executor that runs jobs without Ray."""

import logging
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from functools import partial

from ftn_platform import storage
from ftn_platform.errors import JobError
from ftn_platform.training import Checkpointed, Workers, stopping_on_sigterm
from ftn_platform.workflow.job import Emit, End, Event, Failed, Finished, LeaseLost, Warned, WorkerLost, run_job
from ftn_platform.workflow.leases import Leases
from ftn_platform.workflow.plan import Job, Plan
from ftn_platform.workflow.recorder import Outcome, Recorder, Tracker
from ftn_platform.workflow.results import is_done, read_result
from ftn_platform.workflow.sampler import Sampler

_LEASE_POLL_SECONDS = 1

Watch = Callable[[Job, Event], None]

log = logging.getLogger(__name__)


class Scheduler:
    """Hands out each job once its base is done and its lease is free. An executor passes its events to `handle`."""

    def __init__(self, plan: Plan, leases: Leases, watch: Watch) -> None:
        self.plan, self._leases, self._watch = plan, leases, watch
        self._sampler = Sampler(plan, plan.search) if plan.search else None
        self._ready = deque[Job]()
        self._after_base: dict[str, list[Job]] = defaultdict(list)
        self._leased_elsewhere: list[Job] = []
        self._announced: set[str] = set()
        self._next_poll = 0.0
        self._unfinished: dict[str, Job] = {}
        self._succeeded: dict[str, bool] = {}
        self._restarts = Counter[str]()
        self._add(plan.jobs)

    @property
    def is_finished(self) -> bool:
        return not self._unfinished

    def next_job(self) -> Job | None:
        """A job to start now, if there is one. Jobs that are done already are reported on the way."""
        if self._leased_elsewhere and time.monotonic() >= self._next_poll:
            self._ready.extend(self._leased_elsewhere)
            self._leased_elsewhere, self._next_poll = [], time.monotonic() + _LEASE_POLL_SECONDS
        while self._ready:
            job = self._ready.popleft()
            if not self._leases.acquire(job.training_key):
                self._leased_elsewhere.append(job)
                if job.key not in self._announced:
                    self._announced.add(job.key)
                    log.info("%s: waiting for another sweep, which is training it.", job.name)
            elif is_done(job):
                self.handle(job, Finished(reused=True))
            elif job.base and not self._succeeded[job.base.key]:
                self.handle(job, Failed("Its base failed."))
            else:
                return job
        return None

    @property
    def peers(self) -> int:
        """How many jobs could run now."""
        return len(self._unfinished) - sum(map(len, self._after_base.values()))

    def holds_lease(self, job: Job) -> bool:
        """If not, the executor must cancel the job."""
        return self._leases.holds(job.training_key)

    def handle(self, job: Job, event: Event) -> None:
        if isinstance(event, End):
            self._leases.release(job.training_key)
        match event:
            case Checkpointed():
                self._restarts[job.key] = 0
            case LeaseLost():
                event = Warned("Another sweep has taken this job over, so its result is awaited.")
                self._ready.append(job)
            case WorkerLost(reason) if self._restarts[job.key] < (retries := job.pipeline.resources.retries):
                self._restarts[job.key] += 1
                attempt = f"{self._restarts[job.key]} of {retries}"
                event = Warned(f"A worker was lost, so the job starts again ({attempt}). {reason}")
                self._ready.appendleft(job)
            case WorkerLost(reason):
                event = Failed(f"A worker was lost, and resources.retries allows no further attempt. {reason}")
        self._watch(job, event)
        if isinstance(event, Finished | Failed):
            self._end(job, isinstance(event, Finished))

    def give_up(self, reason: str) -> None:
        """Fails every job that has not ended."""
        for job in self._unfinished.values():
            self._watch(job, Finished(reused=True) if is_done(job) else Failed(reason))

    def _add(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            self._unfinished[job.key] = job
            waits = job.base and job.base.key in self._unfinished
            (self._after_base[job.base.key] if job.base and waits else self._ready).append(job)

    def _end(self, job: Job, succeeded: bool) -> None:
        del self._unfinished[job.key]
        self._succeeded[job.key] = succeeded
        self._ready.extendleft(reversed(self._after_base.pop(job.key, [])))
        if self._sampler and job.base:
            self._add(self._sampler.next_jobs(job.name, read_result(job)["validation"] if succeeded else None))


def run_sweep(plan: Plan, execute: Callable[[Scheduler], object], tracker: Tracker, watch: Watch) -> Outcome:
    """Does what is left of `plan`. One job's failure stops only the jobs that need it."""
    places = (place for job in plan.bases for place in job.places)
    with storage.waiting_out_outages(*places), Recorder(plan, tracker) as recorder:

        def record_and_watch(job: Job, event: Event) -> None:
            recorder.record(job, event)
            watch(job, event)

        with Leases(plan.root / "checkpoints") as leases:
            execute(Scheduler(plan, leases, record_and_watch))
        return recorder.conclude()


def run_here(workers: Workers, scheduler: Scheduler) -> None:
    """Runs one job after another in this process. It is the main one of `workers`, and the others call `follow`."""
    with stopping_on_sigterm():
        while not scheduler.is_finished:
            if job := scheduler.next_job():
                cancelled = threading.Event()
                emit = partial(_handle_here, scheduler, job, cancelled)
                scheduler.handle(job, _run_together(workers.broadcast(job), workers, emit, cancelled))
            elif not scheduler.is_finished:
                time.sleep(_LEASE_POLL_SECONDS)
    workers.broadcast(None)
    workers.disband()


def follow(workers: Workers) -> None:
    """Joins each job that the main worker starts."""
    while job := workers.broadcast(None):
        _run_together(job, workers, lambda event: None, threading.Event())
    workers.disband()


def _handle_here(scheduler: Scheduler, job: Job, cancelled: threading.Event, event: Event) -> None:
    scheduler.handle(job, event)
    if not scheduler.holds_lease(job):
        cancelled.set()


def _run_together(job: Job, workers: Workers, emit: Emit, cancelled: threading.Event) -> End:
    """A failure on one of several workers ends its process, and the launcher then ends the others."""
    end = run_job(job, workers, emit, cancelled)
    if isinstance(end, Failed | WorkerLost) and workers.count > 1:
        raise JobError(f"{job.name} failed on worker {workers.rank}. {end.reason}")
    return end
