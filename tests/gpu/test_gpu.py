"""The fast path. These need a GPU, and neither Ray nor MLflow."""

import pytest
import torch

import ftn_platform as ftn
from ftn_platform.data import Pool
from ftn_platform.tasks import Denoise
from ftn_platform.training import Workers
from ftn_platform.training.learner import Learner
from ftn_platform.training.monitoring import Monitor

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
    generator, monitor = torch.Generator(workers.device), Monitor(workers.device, recipe.data.batch, 0)
    learner.after_forward = monitor.sample_memory
    with Pool(shard(photos / "train"), recipe.data, 3, 20, 0, workers.device) as pool:
        try:
            for step in range(20):
                torch.cuda.set_sync_debug_mode("error" if step >= 5 else "default")
                with monitor.section("data"):
                    clean = pool.batch(step)
                with monitor.section("step"):
                    losses = learner.step(step, task.degrade(clean, 20 + step, generator), clean, step / 20, 20 + step)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert losses["loss"].isfinite()


def test_each_adaptation_takes_the_device_that_it_is_asked_for(photos):
    for gpus in (0, 1, 0):
        network, devices = ftn.build_network("adafm-net", channels=8, blocks=1), set()
        dial = ftn.attach(network, ftn.FTN())
        dial.network.register_forward_pre_hook(lambda _, inputs, seen=devices: seen.add(inputs[0].device.type))
        settings = {"resources.gpus_per_worker": gpus, "data.patch": 16, "training.compile": False}
        ftn.adapt(dial, photos / "train", (20, 80), validation=photos / "test", steps=2, settings=settings)
        assert ("cuda" in devices) == bool(gpus)


def test_the_gpu_s_time_is_charged_to_the_section_that_queued_the_work():
    device = Workers(1).device
    monitor, matrix = Monitor(device, 1, 0), torch.ones(4096, 4096, device=device)
    with monitor.section("step"):
        for _ in range(100):
            matrix @ matrix
    with monitor.section("validation"):
        torch.cuda.synchronize()
    metrics = monitor.read(1)
    assert metrics["time_share/step"] > metrics["time_share/validation"]


def test_peak_memory_is_the_job_s_own():
    device = Workers(1).device
    torch.empty(10**9, dtype=torch.uint8, device=device)
    assert Monitor(device, 1, 0).read(1)["memory/peak_gb"] < 1
