"""A job on one of Ray Train's workers, in touch with the driver through the mailbox."""

import logging
import os
import pickle
import threading
import time
from collections.abc import Callable

import ray
import torch
from upath import UPath

from ftn_platform import storage
from ftn_platform.allocator import keep_freed_memory
from ftn_platform.errors import JobError
from ftn_platform.metrics.weights import shared_folder
from ftn_platform.orchestration.capacity import Allocation
from ftn_platform.orchestration.mailbox import Handle
from ftn_platform.training import Workers, request_checkpoint
from ftn_platform.workflow import Event, Job, run_job

_POLL_SECONDS = 1


def work(pickled: bytes, allocation: Allocation, mailbox: Handle) -> None:
    job: Job = pickle.loads(pickled)

    def post(key: str, event: Event) -> None:
        ray.get(mailbox.post.remote(key, type(event).__name__, pickle.dumps(event)))

    workers = settle(allocation, job.root)
    if workers.is_main:
        forward = _Forward(lambda text: mailbox.post.remote(job.key, "Warned", text))
        logging.getLogger("ftn_platform").addHandler(forward)
        heard = ray.get(mailbox.requests.remote())
        threading.Thread(target=_listen, args=(mailbox, heard), daemon=True).start()
    if (failure := run_job(job, workers, post)) and workers.count > 1:
        # The others may be waiting for this worker. An error makes Ray end them.
        post(job.key, failure)
        raise JobError(failure.reason)


def settle(allocation: Allocation, root: UPath) -> Workers:
    """Makes this process a worker. `root` is the storage."""
    keep_freed_memory()
    torch.set_num_threads(allocation.cpus)
    if not storage.is_local(root):
        os.environ.setdefault("FTN_WEIGHTS", str(shared_folder(root)))
    return Workers(allocation.gpus)


def _listen(mailbox: Handle, heard: int) -> None:
    """Runs until Ray ends the process with its job."""
    while True:
        time.sleep(_POLL_SECONDS)
        before, heard = heard, ray.get(mailbox.requests.remote())
        if heard > before:
            request_checkpoint()


class _Forward(logging.Handler):
    def __init__(self, send: Callable[[str], object]) -> None:
        super().__init__(logging.WARNING)
        self._send = send

    def emit(self, record: logging.LogRecord) -> None:
        self._send(record.getMessage())
