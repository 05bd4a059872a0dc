"""Starting a job's workers on this machine, and ending them all when one fails.

torchrun is not used for this, because its store listens on every interface and its report buries the workers' error.
"""

import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from torch.distributed import DistError

from ftn_platform.errors import JobError, UserError, exit_status
from ftn_platform.training.interruptions import handling_signals
from ftn_platform.training.workers import Workers, loopback_store

_LAUNCHER_PID = "FTN_LAUNCHER_PID"
_FAILURE, _MAIN_LEFT = "ftn/failure", "ftn/main-left"
# After a failure, the main worker has this long to close its runs.
_GRACE_SECONDS = 10
_POLL_SECONDS = 0.05

log = logging.getLogger(__name__)


def launch_workers(count: int, arguments: Sequence[str]) -> None:
    """Runs `python ARGUMENTS` as `count` workers on loopback, and raises the first failure among them.

    Ctrl-C and SIGTERM go to the main worker, which stores a checkpoint. A second one ends all workers.
    """
    store = loopback_store()
    environment = {
        "OMP_NUM_THREADS": str(max((os.cpu_count() or 1) // count, 1)),
        **os.environ,
        "WORLD_SIZE": str(count),
        "LOCAL_WORLD_SIZE": str(count),
        "MASTER_ADDR": store.host,
        "MASTER_PORT": str(store.port),
        "TORCHELASTIC_USE_AGENT_STORE": "True",  # Tells torch that the launcher serves the store.
        _LAUNCHER_PID: str(os.getpid()),
    }
    processes: list[subprocess.Popen[bytes]] = []
    received: list[int] = []

    def forward(number: int) -> None:
        received.append(number)
        processes[0].send_signal(number)

    def statuses() -> list[int | None]:
        return [process.poll() for process in processes]

    try:
        for rank in range(count):
            own = environment | {"RANK": str(rank), "LOCAL_RANK": str(rank)}
            # In a session of its own, a worker does not get Ctrl-C from the terminal as well.
            processes.append(subprocess.Popen([sys.executable, *arguments], env=own, start_new_session=True))
        with handling_signals(forward, signal.SIGINT, signal.SIGTERM):
            _wait(lambda: any(statuses()) or None not in statuses() or len(received) > 1)
            _wait(lambda: None not in statuses(), _GRACE_SECONDS)
        ended = statuses()
    finally:
        for process in processes:
            process.terminate()
        _wait(lambda: None not in statuses(), _GRACE_SECONDS)
        for process in processes:
            process.kill()
            process.wait()

    failure = json.loads(store.get(_FAILURE)) if store.check([_FAILURE]) else None
    if received and ended[0] != 0:
        raise KeyboardInterrupt(received[0])
    for rank, status in enumerate(ended):
        if status and status < 0:  # The cause of whatever the other workers have recorded.
            cure = " If memory ran out, lower data.pool or data.batch." if status == -signal.SIGKILL else ""
            raise JobError(f"Worker {rank} was killed by {signal.Signals(-status).name}.{cure}")
    if failure:
        status, message = failure
        raise KeyboardInterrupt(status - 128) if status > 128 else (UserError if status == 2 else JobError)(message)
    if any(ended):
        sys.exit(ended[0] or next(filter(None, ended)))  # The worker has said why.


@contextmanager
def exiting_on_failure(workers: Workers) -> Iterator[None]:
    """Inside, an exception ends one of several launched workers at once, so that its launcher ends the others.

    Only the first failure is reported, as the others repeat it or follow from it.
    """
    if workers.count == 1:
        yield
        return
    if launcher := int(os.environ.get(_LAUNCHER_PID, 0)):
        threading.Thread(target=_exit_with, args=(launcher,), daemon=True).start()
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        status = exit_status(error)
        try:
            _report(workers, status, _describe(error, workers.rank), to_launcher=bool(launcher))
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            os._exit(status)  # An ordinary exit waits for threads, and for collectives that will never complete.


def _report(workers: Workers, status: int, message: str, to_launcher: bool) -> None:
    is_first = True
    with suppress(DistError):  # The store's machine may be what was lost.
        if is_first := workers.store.add("ftn/failures", 1) == 1:
            workers.store.set(_FAILURE, json.dumps([status, message]))
    if to_launcher:
        return
    if is_first:
        log.error("ftn: %s", message)
    # torchrun ends all workers once one exits, which would interrupt the main one while it closes its runs.
    if workers.is_main:
        workers.store.set(_MAIN_LEFT, "")
    _wait(lambda: workers.store.check([_MAIN_LEFT]), _GRACE_SECONDS)


def _describe(error: BaseException, rank: int) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "interrupted."
    if isinstance(error, UserError | JobError | OSError):
        return str(error)
    return f"Worker {rank} failed.\n{''.join(traceback.format_exception(error)).rstrip()}"


def _exit_with(launcher: int) -> None:
    """Ends this process once the launcher is gone, as after SIGKILL."""
    _wait(lambda: os.getppid() != launcher)
    os._exit(1)


def _wait(condition: Callable[[], bool], seconds: float = float("inf")) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
