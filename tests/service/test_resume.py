"""Real processes, killed and started again."""

import json
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from mlflow import MlflowClient
from PIL import Image
from torch.testing import assert_close

import ftn_platform as ftn
from ftn_platform.tracking import tracking_uri

from .processes import Process

pytestmark = pytest.mark.service

CPU = "resources.gpus_per_worker=0"
STEPS = 120
GAN = (
    *("task.name=super-resolution", "task.scale=2", "task.vgg_stages=1", "task.gan_weight=0.1"),
    *("task.discriminator_width=4", "network.name=cfsnet-10", "network.scale=2", "network.channels=4"),
    "network.blocks=1",
)


def steps(folder):
    """The newest step of each job that has a checkpoint."""
    return {path.parent: int(path.stem[5:]) for path in sorted(Path(folder).glob("checkpoints/*/step-*"))}


def weights(model):
    return ftn.load(model["folder"]).state_dict()


def ten_pools():
    Path("large").mkdir()
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (30, 40, 40, 3), np.uint8)):
        Image.fromarray(pixels).save(f"large/{index}.png")
    return f"data.train={Path('large').absolute()}", f"data.pool={30 * 40 * 40 * 3 // 10}"


@pytest.mark.parametrize("case", ["plain", "two workers", "gan", "ten pools"])
def test_a_run_killed_in_each_phase_ends_bit_identical(case, tiny, tmp_path, request):
    if case == "gan":
        request.getfixturevalue("vgg")
    own = {"plain": tuple, "two workers": lambda: ["resources.workers=2"], "gan": lambda: GAN, "ten pools": ten_pools}
    command = ["ftn", "train", "quickstart", *tiny, CPU, *own[case](), "--untracked", "--json"]
    command += [f"base.steps={STEPS}", f"adaptation.steps={STEPS}"]
    killed = [*command, f"storage={tmp_path / 'killed'}", "training.checkpoint_seconds=0"]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}

    for phase in (1, 2):
        with Process(killed, "run", environment) as run:
            run.until(lambda n=phase: sum(step >= 10 for step in steps("killed").values()) == n, 0.01)
        assert min(steps("killed").values()) < STEPS
        assert run.err.count("going on from its checkpoint") == phase - 1
    with Process(killed, "run", environment) as run, Process(command, "whole", environment) as whole:
        (resumed,), (expected,) = (json.loads(each.ends().out)["models"] for each in (run, whole))
    assert "base: reused" in run.err
    assert "going on from its checkpoint" in run.err
    assert_close(weights(resumed), weights(expected), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("command", "number"),
    [
        (("train", "quickstart"), signal.SIGTERM),
        (("train", "quickstart", "resources.workers=2"), signal.SIGINT),
        (("sweep", "quickstart"), signal.SIGINT),
        (("sweep", "quickstart"), signal.SIGTERM),
    ],
    ids=["train", "two workers", "sweep", "terminated sweep"],
)
def test_a_signal_brings_a_checkpoint_and_marks_the_runs(command, number, tiny, workspace):
    endless = ("base.steps=10000000", "training.checkpoint_seconds=100000")
    with Process(["ftn", *command, *tiny, CPU, *endless], "run") as run:
        run.says("/10000000")
        assert steps(workspace) == {}
        os.killpg(run.popen.pid, number)  # As Ctrl-C and `timeout` do.
        run.ends(128 + number)
    assert len(steps(workspace)) == 1
    assert "Traceback" not in run.err
    client = MlflowClient(tracking_uri())
    runs = client.search_runs([client.get_experiment_by_name("quickstart").experiment_id])
    assert [each.info.status for each in runs] == ["KILLED"] * 2


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("filling a disk of its own takes the right to mount one")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def versions(name):
    found = MlflowClient(tracking_uri(), tracking_uri()).search_model_versions(f"name = '{name}'")
    return sorted(version.tags["variant"] for version in found)


def test_a_sweep_waits_for_a_full_disk_to_be_freed(tiny, small_disk, tmp_path, monkeypatch):
    monkeypatch.setenv("FTN_HOME", str(small_disk))  # The checkpoints, the database and the artifacts.
    Path("study.yaml").write_text("pipeline: quickstart\nsearch: {method.groups: [1, 4]}")
    settings = [*tiny, CPU, "base.steps=300", "training.checkpoint_seconds=0"]
    with Process(["ftn", "sweep", tmp_path / "study.yaml", *settings], "run") as run:
        run.until(lambda: steps(small_disk), 0.01)
        with (small_disk / "ballast").open("wb", buffering=0) as ballast:

            def both_wait():
                with suppress(OSError):  # Whatever room the sweep frees is taken too.
                    while ballast.write(bytes(2**16)):
                        pass
                return "The disk is full" in run.err and "its disk is full" in run.err

            run.until(both_wait, 0.01)
        (small_disk / "ballast").unlink()
        run.ends()
    assert versions("study") == ["groups=1", "groups=4"]
    assert ftn.load("models:/study/2").calibration


def test_two_sweeps_at_once_share_their_base_and_register_each_variant_once(tiny, tmp_path):
    def sweep(folder, groups):
        Path(folder).mkdir()
        Path(folder, "study.yaml").write_text(f"pipeline: quickstart\nsearch: {{method.groups: {groups}}}")
        return Process(["ftn", "sweep", "study.yaml", *tiny, CPU, "--json"], folder)

    with sweep("one", [1, 2]) as one, sweep("other", [2, 4]) as other:
        models = [model for each in (one, other) for model in json.loads(each.ends().out)["models"]]
    assert (one.err + other.err).count(" steps on ") == 4
    assert versions("study") == ["groups=1", "groups=2", "groups=4"]
    assert len({(model["variant"], model["uri"]) for model in models}) == 3
    for model in models:
        registered = ftn.load(model["uri"])
        assert f"groups={registered.method.groups}" == model["variant"]
        assert_close(registered.network.state_dict(), ftn.load(models[0]["uri"]).network.state_dict(), rtol=0, atol=0)
