"""The learning rate and α at each step. Neither depends on the number of workers."""

import math

from ftn_platform.config import Phase

_GOLDEN = (math.sqrt(5) - 1) / 2


def learning_rate_share(phase: Phase, step: int) -> float:
    """The share of the peak rate at `step`, counted from 0."""
    warmup = round(phase.warmup * phase.steps)
    if step < warmup:
        return (step + 1) / warmup
    if phase.decay == "none":
        return 1.0
    return (1 + math.cos(math.pi * (step - warmup) / (phase.steps - warmup))) / 2


def alpha_at(schedule: str | None, seed: int, step: int) -> float:
    """The α that `step` trains.

    `path` follows min(U(0, 1.25), 1), which gives the far end a fifth of the steps. The golden-ratio
    sequence covers that evenly over any few steps, where random draws would clump.
    """
    if schedule == "ends":
        return 1.0
    return min(1.25 * (((seed + step + 1) * _GOLDEN) % 1), 1.0)


def ema_decay(phase: Phase, step: int) -> float:
    """Early on the EMA must be short, or it would hold on to the initial weights."""
    return min(phase.ema, step / (step + 20))
