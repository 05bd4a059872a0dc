"""What runs on the cluster: a Tune trial and its workers. They stay alive from one job to the next."""

import logging
import os
import pickle
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from logging.handlers import QueueHandler
from queue import SimpleQueue
from typing import Any

import ray
import torch
from ray import tune
from ray.exceptions import RayError
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy
from upath import UPath

from ftn_platform import storage
from ftn_platform.allocator import keep_freed_memory
from ftn_platform.errors import JobError
from ftn_platform.metrics.weights import shared_folder
from ftn_platform.orchestration.cluster import Allocation
from ftn_platform.training import Progress, Workers, request_checkpoint
from ftn_platform.workflow.job import Emit, End, Event, Failed, Finished, Logged, Warned, WorkerLost, explain, run_job
from ftn_platform.workflow.plan import Job
from ftn_platform.workflow.results import read_result

_REPORT_SECONDS = 1

Work = Callable[[Workers, Emit, threading.Event], End]
"""What all workers of a trial call. The event says that it is cancelled."""
Actor = Any
"""A `Worker` or a `Trial` in another process."""


class Trial(tune.Trainable):
    """One attempt at a job. This process is worker 0, and the others are actors in the same placement group.

    Each result has the latest `step` and `score`, and the job's `events` since the last result.
    """

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return tune.PlacementGroupFactory(config["allocation"].bundles)

    def setup(self, config: dict[str, Any]) -> None:
        allocation: Allocation = config["allocation"]
        self._main, self._others = Worker(), []
        if allocation.workers > 1:
            ranks, address = range(1, allocation.workers), self._main.address()
            self._others = start_workers(ray.util.get_current_placement_group(), allocation, ranks)
            self._main.join(0, allocation.workers, *address)
            for rank, worker in zip(ranks, self._others, strict=True):
                worker.join.remote(rank, allocation.workers, *address)
        self.reset_config(config)

    def reset_config(self, config: dict[str, Any]) -> bool:
        self._job: Job = pickle.loads(config["job"])
        self._latest: dict[str, Any] = {"step": 0}
        self._error: Exception | None = None
        work = (partial(_run, config["job"]), config["allocation"], self._job.root)
        self._main.submit(*work)
        for worker in self._others:
            worker.submit.remote(*work)
        return True

    def step(self) -> dict[str, Any]:
        if self._error:  # It makes Tune end the workers, which may be waiting for each other.
            raise self._error
        events = self._main.poll(_REPORT_SECONDS)
        try:
            for others in ray.get([worker.poll.remote(0) for worker in self._others]):
                events += [event for event in others if isinstance(event, Logged | Failed)]
        except RayError as error:  # Why a worker died says more than the broken connection that worker 0 reports.
            self._error, events = error, [event for event in events if not isinstance(event, End)]
        ends, events = [e for e in events if isinstance(e, End)], [e for e in events if not isinstance(e, End)]
        end = max(ends, key=lambda event: isinstance(event, Failed), default=None)
        for event in events:
            if isinstance(event, Progress):
                self._latest["step"] = event.step
                self._latest |= {"score": event.metrics["progress/score"]} if "progress/score" in event.metrics else {}
        if isinstance(end, Finished):
            self._latest["score"] = read_result(self._job)["validation"]["score"]
        elif isinstance(end, Failed | WorkerLost):
            self._error = JobError("The job has failed.")
        return self._latest | {
            "done": end is not None and not self._error,
            "events": [*events, end] if end else events,
            "actor": ray.get_runtime_context().current_actor,
        }

    def request_checkpoint(self) -> None:
        request_checkpoint()

    def cancel(self) -> None:
        self._main.cancel()


def _run(pickled: bytes, workers: Workers, emit: Emit, cancelled: threading.Event) -> End:
    job = pickle.loads(pickled)
    return run_job(job.with_splits(ray.get(job.splits)), workers, emit, cancelled)


class Worker:
    """Works in a thread, so that training never waits for the driver, and gathers its events and its output."""

    def __init__(self) -> None:
        keep_freed_memory()
        self._rank, self._events, self._tasks = 0, SimpleQueue[Event](), SimpleQueue[tuple[Work, Allocation, UPath]]()
        self._ended, self._cancelled = threading.Event(), threading.Event()
        self._output, self._read = tempfile.TemporaryFile(), 0  # noqa: SIM115
        for stream in (1, 2):
            os.dup2(self._output.fileno(), stream)
        log = logging.getLogger("ftn_platform")
        log.handlers, log.propagate = [logging.StreamHandler(), _Forward(self._events)], False
        # One thread for all jobs, as torch keeps its CUDA graphs and kernel caches for each thread.
        threading.Thread(target=self._work, daemon=True).start()

    def address(self) -> tuple[str, int]:
        """Where the others can reach this worker."""
        host = ray.util.get_node_ip_address()
        with socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            return host, probe.getsockname()[1]

    def join(self, rank: int, count: int, host: str, port: int) -> None:
        self._rank = rank
        # Ray shows each worker only its own GPU, so every local rank is 0.
        place = {"RANK": rank, "WORLD_SIZE": count, "LOCAL_RANK": 0, "MASTER_ADDR": host, "MASTER_PORT": port}
        os.environ.update({name: str(value) for name, value in place.items()})

    def submit(self, work: Work, allocation: Allocation, root: UPath) -> None:
        """`root` is the storage."""
        self._ended.clear()
        self._cancelled.clear()
        self._tasks.put((work, allocation, root))

    def cancel(self) -> None:
        self._cancelled.set()

    def poll(self, seconds: float) -> list[Event]:
        """What has happened since the last call. It returns at once if the work has ended."""
        self._ended.wait(seconds)
        events = [self._events.get() for _ in range(self._events.qsize())]
        sys.stdout.flush()
        text = os.pread(self._output.fileno(), 2**20, self._read)
        self._read += len(text)
        return [*events, Logged(self._rank, text)] if text else events

    def _work(self) -> None:
        workers, usual_threads = None, int(os.environ.get("OMP_NUM_THREADS", 1))
        while True:
            work, allocation, root = self._tasks.get()
            try:
                torch.set_num_threads(allocation.threads or usual_threads)
                started = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime())
                place = f"process {os.getpid()} on {socket.gethostname()}, {torch.get_num_threads()} thread(s)"
                print(f"{started}: worker {self._rank} of {allocation.workers}, {place}")
                if not storage.is_local(root):
                    os.environ.setdefault("FTN_WEIGHTS", str(shared_folder(root)))
                workers = workers or Workers(allocation.gpus)
                end = work(workers, self._events.put, self._cancelled)
            except Exception as error:
                end = explain(error)
            print(end)
            self._events.put(end)
            self._ended.set()


def start_workers(group: PlacementGroup | None, allocation: Allocation, ranks: Sequence[int]) -> list[Actor]:
    """A `Worker` in each of these bundles of `group`."""
    actor = ray.remote(num_cpus=allocation.cpus, num_gpus=allocation.gpus)(Worker)
    assert group is not None
    return [actor.options(scheduling_strategy=PlacementGroupSchedulingStrategy(group, rank)).remote() for rank in ranks]


class _Forward(QueueHandler):
    def prepare(self, record: logging.LogRecord) -> Warned:
        return Warned(record.getMessage())
