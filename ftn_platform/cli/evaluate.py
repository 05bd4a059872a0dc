"""`ftn evaluate`"""

from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from pydantic import Field
from rich.table import Table

from ftn_platform import storage
from ftn_platform.api import load
from ftn_platform.cli.reply import Reply, table
from ftn_platform.config import Choice, Settings, override, parse_overrides, validate
from ftn_platform.data import check_source, shard_once
from ftn_platform.errors import UserError
from ftn_platform.evaluation import AlphaSweep, Bench
from ftn_platform.inference import Calibration, best_device
from ftn_platform.metrics import check_metrics
from ftn_platform.progress import StepBars
from ftn_platform.tasks import TASKS


class Grid(Settings):
    alphas: int = Field(11, ge=2, le=101)
    metrics: tuple[str, ...] = ()


class Options(Settings):
    """The keys of a pipeline that mean something for a finished model."""

    seed: int = 0
    task: Choice
    evaluation: Grid = Grid()


def run(arguments: Namespace) -> Reply:
    overrides = parse_overrides(arguments.overrides)
    check_source(arguments.data)
    dial = load(arguments.model).to(best_device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
    if not dial.task and "task.levels" not in overrides:
        raise UserError("This model was never adapted, so it has no levels. Give them, as in task.levels=[20,80].")
    own = dial.task.model_dump(mode="json") if dial.task else {"name": "denoise"}
    options = validate(Options, override({"task": own}, overrides))
    task = TASKS.resolve(options.task).prepared(dial.traits)
    check_metrics(options.evaluation.metrics)
    for level in set(arguments.levels or ()) - set(task.levels):
        TASKS.resolve(task.model_dump() | {"levels": (level, task.levels[0])})
    calibration, origin = dial.calibration, "what --level uses, or the nearest end"
    if not (calibration and dial.task and (dial.task.name, dial.task.levels) == (task.name, task.levels)):
        calibration, origin = Calibration(levels=task.levels, alphas=(0, 1)), "linear in the level, not calibrated"

    images = shard_once(arguments.data, storage.locate(storage.home()) / "shards")
    with StepBars() as bars:

        def with_progress(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
            for done, item in enumerate(items, 1):
                yield function(item)
                bars.advance("images", done, len(images))

        bench = Bench(
            task,
            images,
            dial.traits,
            best_device(),
            options.seed,
            extra=options.evaluation.metrics,
            gather=with_progress,
        )
        report = AlphaSweep(dial, bench, options.evaluation.alphas).report(calibration, arguments.levels)

    names = [name for name in report.levels[0].metrics if name != "score" or name == task.headline]
    rows = [
        [
            f"{row.level:g}",
            f"{row.alpha:.3f}",
            *(f"{row.metrics[name]:#.4g}" for name in names),
            f"{row.best_alpha:.3f}",
            f"{row.best_metrics[task.headline]:#.4g}",
        ]
        for row in report.levels
    ]
    settings = ", ".join(f"{key}={value}" for key, value in task.protocol().items() if key != "name")
    parts: list[str | Table] = [
        f"{task.name} ({settings}) on {len(images)} images",
        table(["level", "α", *names, "best α", f"best {task.headline}"], rows),
        f"Score {report.score:.2f}. α is {origin}; the best α is searched on these very images.",
    ]
    if report.collapsed:
        parts.append("This dial has collapsed: at some level, its own α does worse than both ends.")
    return Reply({"model": arguments.model, **report.as_json()}, parts)
