import math
import threading
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import ftn_platform as ftn
from ftn_platform import storage
from ftn_platform.tasks import Denoise, SuperResolution
from ftn_platform.training import Cancelled, Checkpointed, Checkpoints, Progress, Workers, train


@pytest.fixture
def run(pipeline, photos, shard):
    """Trains a new base, or with `adapt` a dial on one."""

    def run(*overrides, adapt=False, task=None, **options):
        torch.manual_seed(0)
        model = ftn.build_network("adafm-net", channels=8, blocks=1)
        model = ftn.attach(model, ftn.FTN()) if adapt else model
        train(model, task or Denoise(), shard(photos / "train"), pipeline(*overrides), Workers(0), **options)
        return model.state_dict()

    return run


def stop_at(step):
    def report(event):
        if isinstance(event, Progress) and event.step == step:
            raise KeyboardInterrupt

    return report


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_the_loss_falls_in_every_precision(run, precision):
    events = []
    run(f"training.precision={precision}", "base.steps=100", "base.learning_rate=1e-2", report=events.append)
    losses = [event.metrics["loss"] for event in events if "loss" in event.metrics]
    assert sum(losses[-20:]) < 0.6 * sum(losses[:20])


@pytest.mark.parametrize("adapt", [False, True])
@pytest.mark.parametrize("setting", ["data.pool=1MB", "data.pool=20kB", "training.precision=fp16"])
def test_a_resumed_run_ends_bit_identical(run, adapt, setting):
    checkpoints, events = Checkpoints(storage.locate("checkpoints")), []
    with pytest.raises(KeyboardInterrupt):
        run(setting, "training.checkpoint_seconds=0", adapt=adapt, checkpoints=checkpoints, report=stop_at(12))
    resumed = run(setting, adapt=adapt, checkpoints=checkpoints, report=events.append)
    assert [event.step for event in events[:2]] == [11, 12]
    assert_close(resumed, run(setting, adapt=adapt), rtol=0, atol=0)


def test_a_resumed_run_with_a_discriminator_ends_bit_identical(pipeline, photos, shard, vgg):
    task = SuperResolution(scale=2, vgg_stages=1, gan_weight=0.1, discriminator_width=4)

    def run(**options):
        torch.manual_seed(0)
        dial = ftn.attach(ftn.build_network("cfsnet-10", channels=4, blocks=1, scale=2), ftn.FTN())
        train(dial, task, shard(photos / "train"), pipeline("training.checkpoint_seconds=0"), Workers(0), **options)
        return dial.state_dict()

    checkpoints = Checkpoints(storage.locate("checkpoints"))
    with pytest.raises(KeyboardInterrupt):
        run(checkpoints=checkpoints, report=stop_at(12))
    assert_close(run(checkpoints=checkpoints), run(), rtol=0, atol=0)


def test_few_checkpoints_are_kept_and_a_damaged_one_falls_back(run):
    checkpoints = Checkpoints(storage.locate("checkpoints"))
    whole = run("training.checkpoint_seconds=0", checkpoints=checkpoints)
    older, newest = sorted(Path("checkpoints").iterdir())
    newest.write_bytes(newest.read_bytes()[:100])
    assert checkpoints.latest()[0] == int(older.stem.removeprefix("step-")) == 29
    assert_close(run(checkpoints=checkpoints), whole, rtol=0, atol=0)


def test_accumulation_changes_only_rounding(run):
    assert_close(run("training.accumulation=2"), run(), atol=1e-4, rtol=0)


def test_validation_does_not_disturb_training(run):
    calls = []
    validated = run("training.validations=3", validate=lambda step: calls.append(1) or {})
    assert len(calls) == 3
    assert_close(validated, run("training.validations=0"), rtol=0, atol=0)


@pytest.mark.parametrize(("ema", "same"), [(0, True), (0.9, False)])
def test_the_result_is_the_average_of_the_weights(run, ema, same):
    checkpoints = Checkpoints(storage.locate("checkpoints"))
    result = run(f"base.ema={ema}", checkpoints=checkpoints)["head.weight"]
    _, state = checkpoints.latest()
    assert torch.equal(result, state["average/model.head.weight"])
    assert torch.equal(result, state["weights/model.head.weight"]) == same


def test_gradients_are_clipped(run):
    checkpoints = Checkpoints(storage.locate("checkpoints"))
    run("base.steps=1", "base.clip_norm=1e-4", checkpoints=checkpoints)
    moments = [value.flatten() for name, value in checkpoints.latest()[1].items() if "exp_avg/" in name]
    assert torch.cat(moments).norm().item() == pytest.approx((1 - 0.9) * 1e-4, rel=1e-2)


@pytest.mark.parametrize(("adapt", "schedule", "count"), [(False, "path", 1), (True, "ends", 1), (True, "path", 18)])
def test_each_phase_and_schedule_trains_its_own_levels(run, adapt, schedule, count):
    levels = set()

    class Recording(Denoise):
        def degrade(self, clean, level, generator):
            levels.add(level)
            return super().degrade(clean, level, generator)

    run(f"adaptation.schedule={schedule}", adapt=adapt, task=Recording())
    assert (len(levels), max(levels)) == (count, 80 if adapt else 20)


def test_a_diverged_run_stops_and_never_reaches_a_checkpoint(run):
    checkpoints, events = Checkpoints(storage.locate("checkpoints")), []
    settings = ("base.steps=1000", "base.learning_rate=1e30", "training.checkpoint_seconds=0")
    with pytest.raises(ftn.JobError, match="diverged"):
        run(*settings, checkpoints=checkpoints, report=events.append)
    assert any(isinstance(event, Checkpointed) for event in events)
    assert all(value.isfinite().all() for value in checkpoints.latest()[1].values())


def test_the_step_compiles_once_and_whole_while_alpha_and_the_rate_change(run):
    torch._dynamo.utils.counters.clear()
    compiled = run("training.compile=true", adapt=True)
    counters = torch._dynamo.utils.counters
    assert (counters["stats"]["unique_graphs"], dict(counters["graph_break"])) == (1, {})
    assert_close(compiled, run(adapt=True), atol=1e-3, rtol=0)


def overflowing(steps):
    """A task whose input at these steps is beyond the range of fp16."""
    count = iter(range(10**6))

    class Overflowing(Denoise):
        def degrade(self, clean, level, generator):
            return super().degrade(clean, level, generator) * (1e6 if next(count) in steps else 1)

    return Overflowing()


@pytest.mark.parametrize("steps", [30, 200])
def test_a_step_that_fp16_skips_is_not_divergence(run, steps):
    events = []
    weights = run("training.precision=fp16", f"base.steps={steps}", task=overflowing({20}), report=events.append)
    metrics = {event.step: event.metrics for event in events if event.metrics}
    assert metrics[min(step for step in metrics if step > 20)]["skipped_steps"] == 1
    assert all(math.isfinite(value) for each in metrics.values() for value in each.values())
    assert all(weight.isfinite().all() for weight in weights.values())


def test_fp16_that_skips_every_step_has_diverged(run):
    with pytest.raises(ftn.JobError, match="diverged by step 42: 32 steps in a row overflowed fp16"):
        run("training.precision=fp16", "base.steps=100", task=overflowing(range(10, 100)))


def test_a_short_fp16_run_that_diverged_does_not_pass(run):
    with pytest.raises(ftn.JobError, match="diverged"):
        run("training.precision=fp16", "base.steps=20", "base.learning_rate=1e30")


@pytest.mark.parametrize("step", [7, 30])
def test_a_cancelled_run_writes_no_further_checkpoint(run, step):
    checkpoints, cancelled = Checkpoints(storage.locate("checkpoints")), threading.Event()

    def report(event):
        if isinstance(event, Progress) and event.step == step:
            cancelled.set()

    with pytest.raises(Cancelled):
        run("training.checkpoint_seconds=0", checkpoints=checkpoints, report=report, cancelled=cancelled)
    assert checkpoints.latest()[0] == step - 1
