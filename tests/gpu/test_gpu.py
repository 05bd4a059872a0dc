"""The fast path. These need a GPU, and neither Ray nor MLflow."""

import pytest
import torch

import ftn_platform as ftn
from ftn_platform.data import Pool
from ftn_platform.tasks import Denoise
from ftn_platform.training import Workers
from ftn_platform.training.learner import Learner

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

TRAIN = ("-m", "ftn_platform", "train", "quickstart", "--untracked", "--json")


@pytest.mark.parametrize(
    "settings",
    [
        ("training.precision=auto",),
        ("training.precision=fp16",),
        ("training.precision=auto", "training.accumulation=2"),
        ("training.precision=auto", "data.pool=20kB"),
    ],
)
def test_the_fast_path_scores_as_plain_fp32_on_the_cpu_does(python, tiny, settings):
    fast = python(*TRAIN, *tiny, *settings, "storage=gpu")
    plain = python(*TRAIN, *tiny, *settings, "training.precision=fp32", "resources.gpus_per_worker=0", "storage=cpu")
    assert "cuda" in fast.err
    assert "compiled" in fast.err
    assert fast.json["models"][0]["score"] == pytest.approx(plain.json["models"][0]["score"], abs=0.3)


@pytest.mark.parametrize(
    ("pipeline", "method"),
    [
        *(("dejpeg-small", method) for method in ("dni", "adafm", "cfsnet", "dynamic-net")),
        ("super-resolution-small", "ftn"),
        ("style-small", "ftn"),
    ],
)
def test_the_other_tasks_and_methods_take_the_fast_path(request, python, tiny, pipeline, method):
    if pipeline != "dejpeg-small":
        request.getfixturevalue("vgg")
    options = [*tiny, f"method.name={method}", "training.precision=auto", "evaluation.metrics=[]"]
    answer = python("-m", "ftn_platform", "train", pipeline, *options, "--untracked", "--json")
    assert len(answer.json["models"]) == 1
    assert "compiled" in answer.err


def test_a_step_never_waits_for_the_device(pipeline, photos, shard):
    recipe, workers, task = pipeline("training.precision=auto"), Workers(1), Denoise()
    dial = ftn.attach(ftn.build_network("adafm-net", channels=8, blocks=1), ftn.FTN())
    learner = Learner(dial, dial.traits, task.criterion(task.levels), recipe, recipe.adaptation, workers)
    generator = torch.Generator(workers.device)
    with Pool(shard(photos / "train"), recipe.data, 3, 20, 0, workers.device) as pool:
        try:
            for step in range(20):
                torch.cuda.set_sync_debug_mode("error" if step >= 5 else "default")
                clean = pool.batch(step)
                losses = learner.step(step, task.degrade(clean, 20 + step, generator), clean, step / 20, 20 + step)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert losses["loss"].isfinite()
