"""`ftn evaluate`"""

from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from pydantic import Field
from rich.table import Table

from ftn_platform import storage
from ftn_platform.api import load
from ftn_platform.cli.reply import Reply, table
from ftn_platform.config import Choice, Settings, override, parse_overrides, validate
from ftn_platform.data import check_source, pair_up, shard_once
from ftn_platform.errors import UserError
from ftn_platform.evaluation import DO_NOTHING, AlphaSweep, Evaluator, LevelReport, Point, Report
from ftn_platform.inference import Calibration, Dial, best_device, to_best_device
from ftn_platform.methods import DNI
from ftn_platform.metrics import check_metrics
from ftn_platform.networks import Pretrained
from ftn_platform.progress import StepBars
from ftn_platform.scratch import scratch_folder
from ftn_platform.tasks import TASKS, Task

_CHECKPOINTS = (".pth", ".pt", ".ckpt", ".safetensors")


class Grid(Settings):
    alphas: int = Field(11, ge=2, le=101)
    metrics: tuple[str, ...] = ()


class Options(Settings):
    """The pipeline keys that apply to evaluating a trained model."""

    seed: int = 0
    task: Choice
    evaluation: Grid = Grid()


def run(arguments: Namespace) -> Reply:
    overrides = parse_overrides(arguments.overrides)
    if "evaluation.levels" in overrides:
        raise UserError("Name the levels with --levels, as in --levels 20,50,80.")
    check_source(arguments.data)
    is_checkpoint = _is_checkpoint(arguments.model)
    dial = to_best_device(
        Dial(Pretrained(checkpoint=arguments.model).build(), DNI()) if is_checkpoint else load(arguments.model)
    )
    if not (dial.task or is_checkpoint) and "task.levels" not in overrides:
        raise UserError("This model was never adapted, so it has no levels. Give them, as in task.levels=[20,80].")
    levels = arguments.levels or overrides.get("task.levels")
    own = dial.task.model_dump(mode="json") if dial.task else {"name": _default_task(dial.traits.scale, levels)}
    options = validate(Options, override({"task": own}, overrides))
    task = TASKS.resolve(options.task).enlarging(dial.traits.scale).prepared(dial.traits)
    check_metrics(options.evaluation.metrics)
    for level in set(arguments.levels or ()) - set(task.levels):
        _check_level(task, level)
    calibration, origin = dial.calibration, "what --level uses, or the nearest end"
    if not (calibration and dial.task and (dial.task.name, dial.task.levels) == (task.name, task.levels)):
        calibration, origin = Calibration(levels=task.levels, alphas=(0, 1)), "linear in the level, not calibrated"

    images = shard_once(arguments.data, scratch_folder("shards"))
    images = pair_up(images, task.folders, task.enlargement, storage.redact(arguments.data))
    with StepBars() as bars:

        def with_progress(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
            for done, item in enumerate(items, 1):
                yield function(item)
                bars.advance("images", done, len(images))

        evaluator = Evaluator(
            task,
            images,
            dial.traits,
            best_device(),
            options.seed,
            extra=options.evaluation.metrics,
            gather=with_progress,
        )
        if is_checkpoint:
            return _evaluate_checkpoint(arguments, dial, evaluator)
        report = AlphaSweep(dial, evaluator, options.evaluation.alphas).report(calibration, arguments.levels)

    names = [name for name in report.levels[0].metrics if name != "score" or name == task.headline]
    rows = [
        [
            f"{row.level:g}",
            f"{row.alpha:.3f}",
            *(f"{row.metrics[name]:#.4g}" for name in names),
            f"{row.best_alpha:.3f}",
            f"{row.best_metrics[task.headline]:#.4g}",
            f"{row.input_metrics[task.headline]:#.4g}",
        ]
        for row in report.levels
    ]
    parts: list[str | Table] = [
        _heading(evaluator),
        table(["level", "α", *names, "best α", f"best {task.headline}", "do nothing"], rows),
        f"Score {report.score:.2f}, and {report.input_score:.2f} for doing nothing. "
        f"α is {origin}; the best α is searched on these very images.",
    ]
    if report.collapsed:
        parts.append("This dial has collapsed: at some level, its own α does worse than both ends.")
    return Reply({"model": arguments.model, **report.as_json()}, parts)


def _is_checkpoint(model: str) -> bool:
    return model.lower().endswith(_CHECKPOINTS) and not (model.startswith("models:") or storage.locate(model).is_dir())


def _default_task(scale: int, levels: object) -> str:
    """Denoising, as in `ftn train pretrained`. For an upscaler it is super-resolution, unless a level is above 1."""
    noisy = isinstance(levels, list | tuple) and any(isinstance(level, int | float) and level > 1 for level in levels)
    return "denoise" if scale == 1 or noisy else "super-resolution"


def _check_level(task: Task, level: float) -> None:
    try:
        TASKS.resolve(task.model_dump() | {"levels": (level, task.levels[0])})
    except UserError as error:
        raise UserError(
            f"--levels has {level:g}, which the {task.name} task does not take ({str(error).rstrip('.')}). "
            "Give other levels, or another task, as in task.name=denoise."
        ) from None


def _heading(evaluator: Evaluator) -> str:
    shown = [
        f"{key}={value}" for key, value in evaluator.task.protocol().items() if key not in ("name", "levels", "pairs")
    ]
    return ", ".join([f"{evaluator.task.name} on {len(evaluator.images)} images", *shown])


def _evaluate_checkpoint(arguments: Namespace, dial: Dial, evaluator: Evaluator) -> Reply:
    """Scores a plain checkpoint, which has no dial, as a model with α = 0 alone."""
    levels = arguments.levels or evaluator.task.evaluation_levels(2)[: 2 if evaluator.task.input_follows_level else 1]
    measured = evaluator.measure(
        {0: dial.network}, [Point(level, each) for level in levels for each in (0, DO_NOTHING)]
    )
    rows = [
        LevelReport(level, 0, metrics, 0, metrics, {0: metrics}, measured[Point(level, DO_NOTHING)])
        for level in dict.fromkeys(levels)
        for metrics in [measured[Point(level, 0)]]
    ]
    report = Report(rows, False, 0, len(evaluator.images), evaluator.protocol())
    names = [name for name in rows[0].metrics if name != "score"]
    cells = [
        [
            f"{row.level:g}",
            *(f"{row.metrics[name]:#.4g}" for name in names),
            f"{row.input_metrics[evaluator.task.headline]:#.4g}",
        ]
        for row in rows
    ]
    parts: list[str | Table] = [_heading(evaluator), table(["level", *names, "do nothing"], cells)]
    return Reply({"model": arguments.model, **report.as_json()}, parts)
