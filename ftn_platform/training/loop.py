"""The training loop."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from upath import UPath

from ftn_platform.config import Pipeline
from ftn_platform.data import ImageSet
from ftn_platform.errors import JobError
from ftn_platform.inference import Dial
from ftn_platform.networks import traits
from ftn_platform.tasks import Task
from ftn_platform.training.batches import batches
from ftn_platform.training.checkpoints import Checkpoints
from ftn_platform.training.incidentals import incidentals, restore_incidentals
from ftn_platform.training.interruptions import deferring_signals
from ftn_platform.training.learner import Learner
from ftn_platform.training.saver import Saver
from ftn_platform.training.schedules import learning_rate_share
from ftn_platform.training.workers import Workers

_PROGRESS_SECONDS = 0.5


@dataclass(frozen=True)
class Progress:
    step: int
    """Steps done."""
    metrics: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Checkpointed:
    path: UPath
    step: int


@dataclass(frozen=True)
class Resumed:
    step: int


TrainingEvent = Progress | Checkpointed | Resumed


@torch.enable_grad()
def train(
    model: nn.Module,
    task: Task,
    images: ImageSet,
    pipeline: Pipeline,
    workers: Workers,
    validate: Callable[[int], dict[str, float]] = lambda step: {},
    report: Callable[[TrainingEvent], None] = lambda event: None,
    checkpoints: Checkpoints | None = None,
) -> None:
    """Trains a plain network at the task's first level (phase 1), or a `Dial`'s adapter (phase 2).

    Every worker calls this with equal arguments, and ends with the same averaged weights in `model`, on
    its device. Only the main worker reports and writes checkpoints; the newest one is resumed.
    With `checkpoints`, Ctrl-C and SIGTERM take effect once the step that they fell in is stored.
    """
    adapting = isinstance(model, Dial)
    phase = pipeline.adaptation if adapting else pipeline.base
    needs = model.traits if isinstance(model, Dial) else traits(model)
    learner = Learner(
        model, needs, task.criterion(task.levels if adapting else task.levels[:1]), pipeline, phase, workers
    )
    first = _resume(checkpoints, learner, model, workers) if checkpoints else 0
    if first and workers.is_main:
        report(Resumed(first))

    log_every = min(max(phase.steps // 100, 1), 500)
    validations = pipeline.training.validations
    validation_steps = {math.ceil(phase.steps * (index + 1) / validations) for index in range(validations)}
    losses: list[dict[str, Tensor]] = []
    reported = time.monotonic()

    def snapshot() -> dict[str, Tensor] | None:
        # Raising for a diverged state would leave the other workers waiting. They all see the next loss.
        state = learner.state()
        return state | incidentals(model, workers.device) if _is_finite(state) else None

    saver = Saver(
        checkpoints if workers.is_main else None,
        pipeline.training.checkpoint_seconds,
        snapshot,
        lambda path, step: report(Checkpointed(path, step)),
    )
    with (
        batches(task, images, pipeline, needs.colours, adapting, workers) as draw,
        deferring_signals(checkpoints is not None) as signals,
        saver,
    ):
        for step in range(first, phase.steps):
            losses.append(learner.step(step, *draw(step)))

            done, metrics = step + 1, {}
            if done % log_every == 0 or done in validation_steps or done == phase.steps:
                metrics = _mean_losses(losses, workers, done)
                metrics["learning_rate"] = learner.peak_rate * learning_rate_share(phase, step)
                losses.clear()
                if anywhere := workers.largest(max(signals, default=0)):
                    signals.append(anywhere)
            if done in validation_steps:
                with learner.averaged():
                    metrics |= validate(done)
            if not workers.is_main:
                continue
            now = time.monotonic()
            if metrics or now - reported >= _PROGRESS_SECONDS:
                report(Progress(done, metrics))
                reported = now
            if signals or done == phase.steps:
                saver.save_now(done)
                break
            saver.save_if_due(done)
    if not _is_finite(learner.state()):
        raise _diverged(phase.steps)
    learner.adopt_average()
    model.eval()
    workers.accelerator.free_memory()


def _resume(checkpoints: Checkpoints, learner: Learner, model: nn.Module, workers: Workers) -> int:
    """Returns the number of steps already done."""
    step, state = checkpoints.latest() or (0, {})
    if len(set(workers.map(lambda _: step, range(workers.count)))) > 1:
        raise JobError(f"The workers see different files in {checkpoints.folder}. Set `storage` to a shared place.")
    if state:
        learner.restore(state)
        restore_incidentals(state, model, workers.device)
    return step


def _mean_losses(losses: list[dict[str, Tensor]], workers: Workers, step: int) -> dict[str, float]:
    """Means over the steps and the workers. This is where the host waits for the device."""
    local = torch.stack([torch.stack([terms[name] for terms in losses]).mean() for name in losses[0]])
    means = dict(zip(losses[0], workers.accelerator.reduce(local, "mean").tolist(), strict=True))
    if not math.isfinite(means["loss"]):
        raise _diverged(step)
    return means


def _is_finite(state: dict[str, Tensor]) -> bool:
    return all(tensor.isfinite().all() for tensor in state.values())


def _diverged(step: int) -> JobError:
    return JobError(f"Training diverged by step {step}. Lower the phase's learning_rate.")
