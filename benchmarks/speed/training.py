"""The training step: beside BasicSR, under two recipes, and in both phases."""

from statistics import median

import torch

import ftn_platform as ftn
from benchmarks.speed.peer import basicsr
from benchmarks.speed.setting import (
    BATCH,
    FULL,
    PATCH,
    SIGMA,
    SMALL,
    Setting,
    new_network,
    show,
    steps_per_second,
    validation_psnr,
)

PUBLISHED = {"base": {"learning_rate": 1e-4, "warmup": 0, "decay": "none", "clip_norm": None, "ema": 0}}
PUBLISHED_STEPS = 3000


def steps(setting: Setting) -> None:
    """Both sides use the published recipe, so they must also reach the same PSNR."""
    for name, size, count in (("32 channels, 4 blocks", SMALL, 150), ("the full network", FULL, 30)):
        job = {"folder": setting.sub_images, "batch": BATCH, "patch": PATCH, "sigma": SIGMA, "network": size}
        theirs = max(basicsr(**job, steps=count, workers=workers)["steps_per_second"] for workers in (0, 2))
        for precision in ("auto", "fp32"):
            options = {"data__train": str(setting.large), "training__precision": precision, "base__steps": count}
            pipeline = setting.pipeline(size, **PUBLISHED, **options)
            ours = steps_per_second(network := new_network(pipeline), pipeline)
            show(f"Training, {name}, precision {precision}, beside BasicSR", ours, theirs, "steps/s")
        psnr = validation_psnr(network, pipeline)
        network.load_state_dict(torch.load(setting.scratch / "peer.pth"))
        print(f"  After {count} steps: {psnr:.2f} and {validation_psnr(network, pipeline):.2f} dB")


def recipe(setting: Setting) -> None:
    """Both recipes run in our loop, so this ratio has none of the gain in throughput."""

    def run(count: int, **changes: object) -> tuple[float, float]:
        pipeline = setting.pipeline(SMALL, **changes, base__steps=count)
        seconds = count / steps_per_second(network := new_network(pipeline), pipeline)
        return validation_psnr(network, pipeline), seconds

    target, theirs = run(PUBLISHED_STEPS, **PUBLISHED)
    for count in (150, 200, 250, 300, 350, 375, 400, 450, 500, 750, 1000, 1500, PUBLISHED_STEPS):
        psnr, ours = run(count, task__loss="rmse")
        print(f"  {count} steps of the default recipe: {psnr:.2f} dB")
        if psnr >= target:
            show(f"Time to the published recipe's {target:.2f} dB", ours, theirs, "s", theirs / ours)
            return


def phases(setting: Setting) -> None:
    pipeline = setting.pipeline(FULL, base__steps=25, adaptation__steps=25)
    models = {"base": lambda net: net} | {
        method.name: lambda net, method=method: ftn.attach(net, method) for method in (ftn.FTN(), ftn.FullFTN())
    }
    rounds = [
        {name: 1000 / steps_per_second(make(new_network(pipeline)), pipeline) for name, make in models.items()}
        for _ in range(3)
    ]
    base, *others = (median(times[name] for times in rounds) for name in models)
    for name, ours in zip(list(models)[1:], others, strict=True):
        show(f"A phase-2 step of {name} beside a phase-1 step", ours, base, "ms")
