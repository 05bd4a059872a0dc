import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import ftn_platform as ftn
from ftn_platform.training import launch_workers

pytestmark = pytest.mark.service

SCRIPT = str(Path(__file__).with_name("failing.py"))
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]


@pytest.mark.parametrize(
    ("how", "error", "message"),
    [
        ("all", ftn.JobError, "^It diverged.$"),
        ("mistake", ftn.UserError, "^A wrong setting.$"),
        ("bug", ftn.JobError, "(?s)^Worker 1 failed.*failing.py.*ZeroDivisionError: in a plug-in$"),
        ("killed", ftn.JobError, "^Worker 1 was killed by SIGKILL. If memory ran out"),
    ],
    ids=["all", "mistake", "bug", "killed"],
)
def test_a_failure_on_one_rank_ends_all_and_only_its_cause_is_reported(how, error, message, capfd, monkeypatch):
    monkeypatch.setattr("ftn_platform.training.launch._GRACE_SECONDS", 2)
    before = psutil.Process().children()
    with pytest.raises(error, match=message):
        launch_workers(2, [SCRIPT, how])
    assert capfd.readouterr().err == ""
    assert set(psutil.Process().children()) <= set(before)


@pytest.mark.parametrize(("how", "message"), [("all", "ftn: It diverged."), ("mistake", "ftn: A wrong setting.")])
def test_under_torchrun_a_failure_ends_all_ranks_with_one_message(python, how, message):
    answer = python(*TORCHRUN, SCRIPT, how)
    assert answer.status == 1
    assert [line for line in answer.err.splitlines() if line.startswith("ftn:")] == [message]


def test_two_workers_listen_on_loopback_only_and_end_with_their_launcher(tiny):
    settings = [*tiny, "resources.workers=2", "resources.gpus_per_worker=0", "base.steps=10000000", "--untracked"]
    command = [sys.executable, "-m", "ftn_platform", "train", "quickstart", *settings]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as launcher:
        try:
            assert any("on 2 × cpu" in line for line in launcher.stderr)
            workers = launcher.children()
            sockets = [each for process in (launcher, *workers) for each in process.net_connections()]
        finally:
            launcher.kill()
        _, alive = psutil.wait_procs(workers, 60)
    for worker in alive:
        with suppress(psutil.NoSuchProcess):
            status = worker.status()
            worker.kill()
            assert status == psutil.STATUS_ZOMBIE
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
