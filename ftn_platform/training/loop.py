"""The training loop."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from upath import UPath

from ftn_platform.config import Pipeline
from ftn_platform.data import ImageSet
from ftn_platform.errors import JobError
from ftn_platform.inference import Dial
from ftn_platform.networks import traits
from ftn_platform.tasks import Criterion, Task
from ftn_platform.training.batches import batches, loader_batches
from ftn_platform.training.checkpoints import Checkpoints, CheckpointWriter, restore_rng_and_buffers, rng_and_buffers
from ftn_platform.training.interruptions import deferring_signals
from ftn_platform.training.learner import Learner
from ftn_platform.training.loaders import Batch
from ftn_platform.training.monitoring import Monitor, profiling
from ftn_platform.training.schedules import learning_rate_share
from ftn_platform.training.workers import Workers

_PROGRESS_SECONDS = 0.5
# Each step that fp16 skips halves the loss scale. After this many in a row, the scale is not the cause.
_MAX_SKIPPED = 32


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


@dataclass(frozen=True)
class Profiled:
    trace: bytes = field(repr=False)
    """A gzipped Chrome trace of a few steps."""


TrainingEvent = Progress | Checkpointed | Resumed | Profiled


class Cancelled(Exception):
    """Raised on every worker of a run that was cancelled. The workers can go on to another job."""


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
    cancelled: threading.Event | None = None,
    loader: Iterator[Batch] | None = None,
    criterion: Criterion | None = None,
) -> None:
    """Trains a plain network at the task's first level (phase 1), or a `Dial`'s adapter (phase 2).

    Every worker calls this with equal arguments, and ends with the same EMA weights in `model`, on
    its device. Only the main worker reports and writes checkpoints; the newest one is resumed.
    With `checkpoints`, Ctrl-C and SIGTERM take effect once the step that they fell in is stored.
    Once `cancelled` is set on the main worker, it starts no checkpoint, and all raise `Cancelled` by the next log.
    `loader` replaces the batches that are made from `images`, for one worker, and `criterion` the task's loss.
    """
    adapting = isinstance(model, Dial)
    phase = pipeline.adaptation if adapting else pipeline.base
    needs = model.traits if isinstance(model, Dial) else traits(model)
    if not phase.steps:
        model.to(workers.device, memory_format=needs.layout).eval()  # type: ignore[call-overload]
        return
    criterion = criterion or task.criterion(task.levels if adapting else task.levels[:1])
    log_every = min(max(phase.steps // 100, 1), 500)
    validations = pipeline.training.validations
    validation_steps = {math.ceil(phase.steps * (index + 1) / validations) for index in range(validations)}
    is_cancelled = (cancelled or threading.Event()).is_set

    def stop_if_cancelled() -> None:
        if workers.largest(int(workers.is_main and is_cancelled())):
            raise Cancelled

    workers.free_memory()  # An earlier job that raised has left its own.
    learner = Learner(model, needs, criterion, pipeline, phase, workers)
    first = _resume(checkpoints, learner, model, workers) if checkpoints else 0
    if first and workers.is_main:
        report(Resumed(first))

    def snapshot() -> dict[str, Tensor] | None:
        # Raising for a diverged state would leave the other workers waiting. They all see the next loss.
        state = learner.state()
        return state | rng_and_buffers(model, workers.device) if _is_finite(state) and not is_cancelled() else None

    writer = CheckpointWriter(
        checkpoints if workers.is_main else None,
        pipeline.training.checkpoint_seconds,
        snapshot,
        lambda path, step: report(Checkpointed(path, step)),
    )
    losses = _Losses(workers, learner.scales_loss, phase.steps)
    monitor = Monitor(workers.device, pipeline.data.batch, first)
    learner.after_forward = monitor.sample_memory
    steps_to_profile = phase.steps - first if pipeline.training.profile and workers.is_main else 0
    reported = time.monotonic()
    if loader:
        source = loader_batches(task, loader, workers.device)
    else:
        source = batches(task, images, pipeline, needs.colours, adapting, workers)
    with (
        source as draw,
        deferring_signals(checkpoints is not None) as signals,
        writer,
        profiling(workers.device, steps_to_profile, lambda trace: report(Profiled(trace))) as advance_profiler,
    ):
        for step in range(first, phase.steps):
            with monitor.section("data"):
                batch = draw(step)
            with monitor.section("step"):
                losses.add(learner.step(step, *batch))

            done, metrics = step + 1, {}
            if done % log_every == 0 or done in validation_steps or done == phase.steps:
                metrics = losses.means(done) | {"learning_rate": learner.peak_rate * learning_rate_share(phase, step)}
                if anywhere := workers.largest(max(signals, default=0)):
                    signals.append(anywhere)
                stop_if_cancelled()
                if done in validation_steps:
                    with monitor.section("validation"), learner.ema_weights():
                        metrics |= validate(done)
                metrics |= monitor.read(done)
            advance_profiler()
            if not workers.is_main:
                continue
            now = time.monotonic()
            if metrics or now - reported >= _PROGRESS_SECONDS:
                report(Progress(done, metrics))
                reported = now
            with monitor.section("checkpoint"):
                if signals or done == phase.steps:
                    writer.save_now(done)
                    break
                writer.save_if_due(done)
    stop_if_cancelled()
    if not _is_finite(learner.state()):
        raise _diverged(phase.steps)
    learner.adopt_ema()
    model.eval()
    workers.free_memory()


def _resume(checkpoints: Checkpoints, learner: Learner, model: nn.Module, workers: Workers) -> int:
    """Returns the number of steps already done."""
    step, state = checkpoints.latest() or (0, {})
    if len(set(workers.map(lambda _: step, range(workers.count)))) > 1:
        raise JobError(f"The workers see different files in {checkpoints.folder}. Set `storage` to a shared place.")
    if state:
        learner.restore(state)
        restore_rng_and_buffers(state, model, workers.device)
    return step


class _Losses:
    """Keeps each step's losses and gradient norm on the device until they are logged, and detects divergence."""

    def __init__(self, workers: Workers, scaled: bool, steps: int) -> None:
        self._workers, self._scaled = workers, scaled
        self._last_step = steps
        self._steps: list[dict[str, Tensor]] = []
        self._skipped_in_a_row = 0

    def add(self, terms: dict[str, Tensor]) -> None:
        self._steps.append(terms)

    def means(self, step: int) -> dict[str, float]:
        """Means over the workers and the steps since the last call. This is where the host waits for the device."""
        names = list(self._steps[0])
        local = torch.stack([torch.stack([terms[name] for terms in self._steps]) for name in names])
        table = self._workers.mean(local).cpu()
        self._steps.clear()
        finite = table[[names.index("loss"), names.index("grad_norm")]].isfinite()
        if not self._scaled:
            if not finite[0].all():
                raise _diverged(step)
            return dict(zip(names, table.mean(dim=1).tolist(), strict=True))

        taken = finite.all(dim=0)
        for was_taken in taken.tolist():
            self._skipped_in_a_row = 0 if was_taken else self._skipped_in_a_row + 1
        # A short run can end before the limit. A lower scale cures an overflow in the gradient, but not in the loss.
        ends_overflowing = step == self._last_step and self._skipped_in_a_row > step // 2 and not finite[0, -1]
        if self._skipped_in_a_row >= _MAX_SKIPPED or ends_overflowing:
            raise JobError(
                f"Training diverged by step {step}: {self._skipped_in_a_row} steps in a row overflowed fp16. "
                "Lower the phase's learning_rate, or set training.precision to bf16 or fp32."
            )
        means = zip(names, table[:, taken].mean(dim=1).tolist(), strict=True) if taken.any() else ()
        return dict(means) | {"skipped_steps": float((~taken).sum())}


def _is_finite(state: dict[str, Tensor]) -> bool:
    return all(tensor.isfinite().all() for tensor in state.values())


def _diverged(step: int) -> JobError:
    return JobError(f"Training diverged by step {step}. Lower the phase's learning_rate.")
