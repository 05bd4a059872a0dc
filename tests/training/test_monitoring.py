import gzip
import json
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from ftn_platform import storage
from ftn_platform.tasks import Denoise
from ftn_platform.training import Checkpoints, Profiled, Progress, Workers, monitoring, train


@pytest.fixture
def run(pipeline, photos, shard):
    """Trains one convolution, and returns the events."""

    def run(*overrides, task=None, forward=lambda: None, **options):
        torch.manual_seed(0)
        model, events = nn.Sequential(nn.Conv2d(3, 3, 1)), []
        model.register_forward_hook(lambda *_: forward())
        images, recipe = shard(photos / "train"), pipeline(*overrides)
        train(model, task or Denoise(), images, recipe, Workers(0), report=events.append, **options)
        return events

    return run


def logged(events):
    return [event.metrics for event in events if isinstance(event, Progress) and event.metrics]


def test_time_is_charged_to_the_section_that_spent_it(run, monkeypatch):
    seconds = []
    monkeypatch.setattr(monitoring, "time", SimpleNamespace(perf_counter=lambda: sum(seconds)))

    class SlowTask(Denoise):
        def degrade(self, clean, level, generator):
            seconds.append(1)
            return super().degrade(clean, level, generator)

    monkeypatch.setattr("ftn_platform.training.loop.rng_and_buffers", lambda *_: seconds.append(4) or {})
    events = run(
        *("base.steps=2", "training.validations=1", "training.checkpoint_seconds=0"),
        task=SlowTask(),
        forward=lambda: seconds.append(2),
        validate=lambda step: seconds.append(3) or {},
        checkpoints=Checkpoints(storage.locate("checkpoints")),
    )
    last = logged(events)[-1]
    shares = [last[f"time_share/{name}"] for name in ("data", "step", "validation", "checkpoint", "other")]
    assert shares == pytest.approx([0.1, 0.2, 0.3, 0.4, 0])
    assert (last["speed/steps_per_second"], last["speed/patches_per_second"]) == pytest.approx((0.1, 0.4))


def test_the_gradient_norm_is_the_one_before_clipping(run):
    checkpoints = Checkpoints(storage.locate("checkpoints"))
    (unclipped,) = logged(run("base.steps=1", "base.clip_norm=null", checkpoints=checkpoints))
    (clipped,) = logged(run("base.steps=1", "base.clip_norm=1e-4"))
    moments = torch.cat([value.flatten() for name, value in checkpoints.latest()[1].items() if "exp_avg/" in name])
    assert clipped["grad_norm"] == unclipped["grad_norm"] == pytest.approx(moments.norm().item() / (1 - 0.9), rel=1e-4)


def test_peak_memory_is_the_job_s_own_in_a_reused_process(run):
    held = []
    large = run("base.steps=2", forward=lambda: held.clear() if held else held.append(torch.ones(50_000_000)))
    small = run("base.steps=2")
    assert logged(large)[-1]["memory/peak_gb"] - logged(small)[-1]["memory/peak_gb"] == pytest.approx(0.2, abs=0.1)


@pytest.mark.parametrize(("steps", "numbers"), [(30, range(10, 15)), (7, range(2, 7)), (1, range(1))])
def test_one_trace_holds_a_few_steps_after_warm_up(run, steps, numbers):
    (trace,) = [e.trace for e in run("training.profile=true", f"base.steps={steps}") if isinstance(e, Profiled)]
    names = {event["name"] for event in json.loads(gzip.decompress(trace))["traceEvents"]}
    assert {name for name in names if name.startswith("ProfilerStep")} == {f"ProfilerStep#{n}" for n in numbers}
    assert {"data", "step", "aten::conv2d"} <= names


def test_nothing_is_profiled_unless_asked(run):
    assert not any(isinstance(event, Profiled) for event in run())
