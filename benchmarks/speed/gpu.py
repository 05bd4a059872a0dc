"""Training speed on a GPU, compared with a plain PyTorch loop. It needs neither Ray nor MLflow.

With --small it runs on any machine, only to show that it works.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize

import ftn_platform as ftn
from benchmarks.speed.setting import BATCH, FULL, PATCH, SIGMA, Setting, new_network, show, steps_per_second
from ftn_platform.config import Pipeline
from ftn_platform.evaluation import AlphaSweep, evaluators
from ftn_platform.inference import best_device
from ftn_platform.training import Workers
from ftn_platform.workflow.job import adapt_and_calibrate
from ftn_platform.workflow.plan import splits_of

ABLATION = (ftn.FTN(), ftn.FTN(groups=4), ftn.FTN(groups=16), ftn.FTN(depth=3), ftn.FTN(spatial=True))
TABLE_4 = {20: 32.44, 30: 30.37, 40: 28.99, 50: 28.01}


class LayerFTN(nn.Module):
    """One FTN for one layer, as it is usually written."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(channels, channels, 1, bias=False) for _ in range(2))
        self.activation = nn.PReLU(channels, init=1)
        for layer in (self.first, self.second):
            nn.init.dirac_(layer.weight)

    def forward(self, filters: Tensor) -> Tensor:
        changed = self.second(self.activation(self.first(filters.transpose(0, 1))))
        return changed.transpose(0, 1).to(filters.dtype)


def baseline(network: nn.Module, adapting: bool, compiled: bool, steps: int) -> float:
    """Steps per second in bf16 and channels-last, with the data already on the device."""
    device = best_device()
    clean = torch.rand(BATCH, 3, PATCH, PATCH, device=device).to(memory_format=torch.channels_last)
    noisy = clean + SIGMA / 255 * torch.randn_like(clean)
    expected = network.to(device, memory_format=torch.channels_last)(noisy).detach()
    if adapting:
        for layer in [layer for layer in network.modules() if isinstance(layer, nn.Conv2d)]:
            layer.weight.requires_grad_(False)
            parametrize.register_parametrization(layer, "weight", LayerFTN(layer.out_channels).to(device))
    torch.testing.assert_close(network(noisy), expected, atol=1e-2, rtol=0)
    optimiser = torch.optim.Adam([weight for weight in network.parameters() if weight.requires_grad], 1e-4, fused=True)
    torch.compiler.reset()
    run = torch.compile(network) if compiled else network
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        for step in range(steps):
            optimiser.zero_grad()
            with torch.autocast(device.type, torch.bfloat16):
                loss = functional.l1_loss(run(noisy), clean)
            loss.backward()
            optimiser.step()
            if step == steps // 5:
                loss.item()
                start = time.perf_counter()
    loss.item()
    return (steps - 1 - steps // 5) / (time.perf_counter() - start)


def phases(pipeline: Pipeline) -> None:
    for adapting in (False, True):
        network = new_network(pipeline)
        ours = steps_per_second(ftn.attach(network, ftn.FTN()) if adapting else network, pipeline)
        theirs = [baseline(new_network(pipeline), adapting, mode, pipeline.base.steps) for mode in (False, True)]
        show(f"Phase {1 + adapting} (eager {theirs[0]:.1f}, compiled {theirs[1]:.1f})", ours, max(theirs), "steps/s")


def _variant(pipeline: Pipeline, method: ftn.FTN, barrier: object) -> float:
    """The first run compiles, and the barrier keeps that out of the others' time."""
    steps_per_second(ftn.attach(new_network(pipeline), method), pipeline)
    barrier.wait()
    return pipeline.adaptation.steps / steps_per_second(ftn.attach(new_network(pipeline), method), pipeline)


def sharing(pipeline: Pipeline) -> None:
    context, count = multiprocessing.get_context("spawn"), len(ABLATION)
    with context.Manager() as manager, ProcessPoolExecutor(count, context) as processes:
        together = max(processes.map(_variant, [pipeline] * count, ABLATION, [manager.Barrier(count)] * count))
    rates = [steps_per_second(ftn.attach(new_network(pipeline), method), pipeline) for method in ABLATION]
    apart = sum(pipeline.adaptation.steps / rate for rate in rates)
    show("Five variants at once, beside one after another", together, apart, "s", apart / together)


def table_4(setting: Setting, size: dict[str, int], test: Path, seconds: float, rates: list[float]) -> None:
    """The schedules need their lengths, which follow from the rates: 85% of the time goes to the base."""
    base, adaptation = (max(round(share * seconds * rate), 5) for share, rate in zip((0.85, 0.15), rates, strict=True))
    options = {"task__levels": [20, 50], "task__loss": "rmse", "data__test": str(test), "network__skip": True}
    pipeline = setting.pipeline(size, **options, base__steps=base, adaptation__steps=adaptation)
    spent = base / steps_per_second(network := new_network(pipeline), pipeline)
    dial, workers, splits = ftn.attach(network, ftn.FTN(groups=16)), Workers(), splits_of(pipeline)
    adapt_and_calibrate(dial, pipeline, splits, workers)
    evaluator = evaluators(pipeline, splits, dial.traits, workers.device)["test"]
    print(f"{base} steps in {spent:.0f} s, and {adaptation} of phase 2:")
    for row in AlphaSweep(dial, evaluator, 2).report(dial.calibration, list(TABLE_4)).levels:
        print(f"  σ {row.level:g}: {row.metrics['psnr']:.2f} dB, and {TABLE_4[row.level]} in the paper")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed.gpu", description=__doc__)
    for split in ("train", "validation", "test"):
        parser.add_argument(split, type=Path)
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--only", nargs="+", choices=(parts := ("phases", "sharing", "table-4")), default=parts)
    options = parser.parse_args()
    if not (options.small or torch.cuda.is_available()):
        parser.error("there is no GPU. Pass --small.")
    size, steps, seconds = ({"channels": 4, "blocks": 1}, 10, 1) if options.small else (FULL, 2000, 480)
    print(torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU", "torch", torch.__version__)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FTN_HOME"] = folder
        setting = Setting(options.train, options.validation, Path(folder))
        pipeline = setting.pipeline(size, base__steps=steps, adaptation__steps=steps)
        if "phases" in options.only:
            phases(pipeline)
        if "sharing" in options.only:
            sharing(pipeline)
        if "table-4" in options.only:
            models = new_network(pipeline), ftn.attach(new_network(pipeline), ftn.FTN(groups=16))
            table_4(setting, size, options.test, seconds, [steps_per_second(model, pipeline) for model in models])


if __name__ == "__main__":
    main()
