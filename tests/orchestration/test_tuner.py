"""`ftn sweep` on a real, embedded Ray."""

import json
import re
from pathlib import Path

from torch.testing import assert_close

import ftn_platform as ftn

SWEEP = ("-m", "ftn_platform", "sweep", "study.yaml", "--json")


def write_sweep(variants):
    Path("study.yaml").write_text(json.dumps({"pipeline": "quickstart", "variants": variants}))


def test_variants_run_on_one_base_and_a_failure_stops_no_other(python, tiny, workspace):
    write_sweep({"wild": {"adaptation.learning_rate": 1e30}, "ftn": {}, "spatial": {"method.spatial": True}})
    (long := Path("t" * 90).absolute()).mkdir()
    answer = python(*SWEEP, *tiny, TMPDIR=str(long), OMP_NUM_THREADS="1")
    outcome = json.loads(answer.out)
    assert (answer.status, list(outcome["failures"])) == (1, ["wild"])
    assert answer.err.count("base: 30 steps") == 1
    assert "Traceback" not in answer.err
    assert "starts again" not in answer.err
    logs = [path.read_text() for path in workspace.glob("artifacts/**/logs/*")]
    assert sum("1 thread(s)" in text for text in logs) == len(logs) == 4
    assert sum("diverged" in text for text in logs) == 1
    assert len({re.search(r"process (\d+)", text)[1] for text in logs}) < 4  # Workers stay for the next job.
    best, second = outcome["models"]
    assert best["score"] >= second["score"]
    assert_close(*(ftn.load(model["uri"]).network.state_dict() for model in (best, second)), rtol=0, atol=0)

    write_sweep({"ftn": {}, "spatial": {"method.spatial": True}})
    again = python(*SWEEP, *tiny)
    assert [model["uri"] for model in again.json["models"]] == [best["uri"], second["uri"]]
    assert " steps on " not in again.err


def test_two_workers_on_ray_train_what_one_process_does(python, cli, tiny, mean_distance):
    write_sweep({"ftn": {}})
    answer = python(*SWEEP, *tiny, "resources.workers=2", "resources.gpus_per_worker=0")
    (shared,) = answer.json["models"]
    assert answer.err.count("on 2 × cpu") == 2
    (alone,) = cli("train", "quickstart", *tiny, "storage=alone", "--untracked", "--json").json["models"]
    assert mean_distance(*(ftn.load(model["uri"]).state_dict() for model in (shared, alone))) < 2e-4
    assert abs(shared["test"]["score"] - alone["test"]["score"]) < 0.01


def test_more_than_the_cluster_has_is_an_error_and_not_a_hang(python, tiny, workspace):
    write_sweep({"ftn": {}})
    answer = python(*SWEEP, *tiny, "resources.cpus_per_worker=4096")
    assert answer.status == 2
    assert "the cluster has" in answer.err
    assert not (workspace / "checkpoints").exists()
