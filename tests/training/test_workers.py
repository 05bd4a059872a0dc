import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch
from torch.testing import assert_close

from ftn_platform.training import Workers

SCRIPT = Path(__file__).with_name("ranks.py")
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]


@pytest.mark.parametrize("settings", [("training.accumulation=2", "data.pool=20kB"), ("training.compile=true",)])
def test_two_workers_on_one_shard_train_what_one_worker_does(python, tiny, mean_distance, settings):
    for launcher, last in ((TORCHRUN, []), ([], ["training.compile=false"])):
        answer = python(*launcher, SCRIPT, *tiny, *settings, *last)
        assert answer.status == 0, answer.err
    first, second, alone = (torch.load(f"rank-{name}.pt") for name in ("0-of-2", "1-of-2", "0-of-1"))

    assert first["shards"] == 1
    assert_close(first["weights"], second["weights"], rtol=0, atol=0)
    assert not any(map(torch.equal, first["patches"], second["patches"]))
    assert torch.equal(torch.cat([first["patches"], second["patches"]], dim=1), alone["patches"])
    assert first["rates"] == second["rates"] == alone["rates"]
    assert len(set(alone["rates"])) > 20
    assert mean_distance(first["weights"], alone["weights"]) < 2e-4  # A tenth of one step.


@pytest.fixture(scope="module")
def group(tiny, tmp_path_factory):
    """What each of two processes saw, which were given nothing but the variables of a rendezvous."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = {
            "WORLD_SIZE": "2",
            "LOCAL_RANK": "0",
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(free.getsockname()[1]),
        }
    command, folder = [sys.executable, SCRIPT.with_name("group.py"), *tiny], tmp_path_factory.mktemp("group")
    ranks = [
        subprocess.Popen(command, cwd=folder, env=os.environ | place | {"RANK": rank}, stdout=subprocess.PIPE)
        for rank in "01"
    ]
    try:
        return [json.loads(rank.communicate(timeout=400)[0]) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()


def test_a_group_on_loopback_listens_nowhere_else(group):
    assert [set(rank["listening"]) for rank in group] == [{"127.0.0.1"}] * 2


def test_cancelling_stops_every_rank_at_the_next_log_with_no_further_checkpoint(group):
    assert [rank["cancelled"]["steps"] for rank in group] == [6, 6]
    assert group[0]["cancelled"]["checkpoint"] == 4


def test_the_group_trains_another_job_in_another_thread_and_only_its_main_worker_reports(group):
    main, other = (rank["next"] for rank in group)
    assert main["weights"] == other["weights"]
    assert [(rank["traces"], rank["reports"]) for rank in (main, other)] == [(1, True), (0, False)]


def test_a_broadcast_outlasts_the_timeout_of_collectives_and_fails_when_the_main_worker_is_gone(group):
    assert [rank["broadcast"] for rank in group] == [7, 7]
    assert group[1]["noticed_the_loss"]


def test_a_single_worker_has_no_group_and_no_socket(monkeypatch):
    for name, value in {"WORLD_SIZE": "1", "RANK": "0", "LOCAL_RANK": "0", "MASTER_ADDR": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    before = {each.laddr for each in psutil.Process().net_connections()}
    workers = Workers(0)
    assert (workers.broadcast(3), workers.largest(4), workers.map(str, [1, 2])) == (3, 4, ["1", "2"])
    assert not torch.distributed.is_initialized()
    assert {each.laddr for each in psutil.Process().net_connections()} <= before
