"""How far one dial is from a specialist at each level, on the quickstart's network.

Everything starts from one base for each seed. Each rate was the best of two or three on the validation images.
"""

import argparse
import copy
from collections import defaultdict
from collections.abc import Callable
from statistics import fmean

import torch
from torch import Tensor, nn

import ftn_platform as ftn
from ftn_platform.allocator import keep_freed_memory
from ftn_platform.config import Pipeline, load_pipeline
from ftn_platform.evaluation import AlphaSweep, Point, evaluators
from ftn_platform.methods import METHODS
from ftn_platform.networks import NETWORKS, traits
from ftn_platform.recipe import resolve
from ftn_platform.tasks import TASKS
from ftn_platform.training import Workers, train
from ftn_platform.workflow.plan import splits_of

LEVELS = (20, 40, 60, 80)
BASE_STEPS, DIAL_STEPS = 4000, 2400
DIAL_RATES = {"ftn-full": 1e-3, "ftn": 3e-3}
SPECIALIST_RATE = 1.5e-3


def one_seed(data: dict[str, str], seed: int, workers: Workers) -> dict[str, list[float]]:
    def recipe(settings: dict[str, object]) -> Pipeline:
        shared = {"seed": seed, "data.shuffle_colours": False, "evaluation.validation_crop": 160}
        return resolve(load_pipeline("quickstart", data | shared | {"training.validations": 0} | settings))

    pipeline = recipe({"base.steps": BASE_STEPS})
    splits = splits_of(pipeline)
    torch.manual_seed(seed)
    base = NETWORKS.resolve(pipeline.network).build()
    evaluator = evaluators(pipeline, splits, traits(base), workers.device)

    def trained(model: nn.Module, pipeline: Pipeline) -> nn.Module:
        train(model, TASKS.resolve(pipeline.task), splits.train, pipeline, workers)
        return model

    def psnr(network: Callable[[Tensor], Tensor], level: float) -> float:
        return evaluator["test"].measure({0: network}, [Point(level, 0)])[Point(level, 0)]["psnr"]

    def specialist(level: float, steps: int) -> float:
        # Another seed keeps it from seeing the base's patches again.
        settings = {"base.steps": steps, "base.learning_rate": SPECIALIST_RATE, "task.levels": [level, 0]}
        return psnr(trained(copy.deepcopy(base), recipe(settings | {"seed": seed + 1000})), level)

    first = psnr(trained(base, pipeline), LEVELS[0])
    rows = {
        "specialists, same steps in all": [first, *(specialist(level, DIAL_STEPS // 3) for level in LEVELS[1:])],
        "specialists, as long as the dial each": [specialist(level, DIAL_STEPS) for level in LEVELS],
    }
    for name, rate in DIAL_RATES.items():
        dial = ftn.attach(base, METHODS.resolve({"name": name}))
        trained(dial, recipe({"adaptation.steps": DIAL_STEPS, "adaptation.learning_rate": rate}))
        calibration = AlphaSweep(dial, evaluator["validation"], 11).calibrate(len(LEVELS))
        rows[name] = [first, *(psnr(dial.at(calibration.alpha_for(level)), level) for level in LEVELS[1:])]
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for split in ("train", "validation", "test"):
        parser.add_argument(split)
    parser.add_argument("--seeds", type=int, default=3)
    options = vars(parser.parse_args())
    keep_freed_memory()
    workers, results = Workers(), defaultdict(list)
    for seed in range(options.pop("seeds")):
        for name, row in one_seed({f"data.{split}": path for split, path in options.items()}, seed, workers).items():
            results[name].append(row)
            print(f"seed {seed}, {name}:", *(f"{value:.3f}" for value in row), flush=True)
    for name, rows in results.items():
        print(f"mean, {name}:", *(f"{fmean(column):.3f}" for column in zip(*rows, strict=True)))


if __name__ == "__main__":
    main()
