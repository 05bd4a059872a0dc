from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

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
