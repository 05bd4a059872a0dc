"""One optimiser step, and the state that steps leave behind."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ftn_platform.config import Phase, Pipeline
from ftn_platform.inference import Dial
from ftn_platform.networks import Traits, is_built_in
from ftn_platform.tasks import Criterion
from ftn_platform.training.schedules import ema_decay, learning_rate_share
from ftn_platform.training.workers import Workers


class Objective(nn.Module):
    """The model and its loss as the one module that is compiled and synchronised."""

    def __init__(
        self, model: nn.Module, criterion: Criterion, precision: torch.dtype, layout: torch.memory_format
    ) -> None:
        super().__init__()
        self.model, self.criterion, self.precision = model, criterion, precision
        self.layout = layout
        self.ties_all = False
        """Gives every weight a gradient. DDP waits for each, and a network that is not ours may leave some unused."""

    def forward(self, degraded: Tensor, clean: Tensor, alpha: Tensor, level: Tensor) -> dict[str, Tensor]:
        model = self.model
        degraded = degraded.clone(memory_format=self.layout)  # Some networks overwrite their input.
        with torch.autocast(clean.device.type, self.precision, enabled=self.precision != torch.float32):
            output = model.training_forward(degraded, alpha) if isinstance(model, Dial) else model(degraded)
            losses = self.criterion(output.float(), clean, level)
        if self.ties_all:
            losses["loss"] = losses["loss"] + 0 * sum(p.sum() for p in model.parameters() if p.requires_grad)
        return losses


def _by_level(
    degraded: Tensor, clean: Tensor, alpha: float | list[float], level: float | list[float]
) -> Iterator[tuple[Tensor, Tensor, float, float]]:
    """Splits a batch into its levels, since α sets the weights for a whole pass."""
    if not isinstance(alpha, list) and not isinstance(level, list):
        yield degraded, clean, alpha, level
        return
    assert isinstance(alpha, list) and isinstance(level, list)
    for own_level, own_alpha in dict(zip(level, alpha, strict=True)).items():
        chosen = [index for index, each in enumerate(level) if each == own_level]
        yield degraded[chosen], clean[chosen], own_alpha, own_level


class Learner:
    """Trains what is not frozen in a model and its criterion. Nothing in `step` waits for the device."""

    def __init__(
        self, model: nn.Module, traits: Traits, criterion: Criterion, pipeline: Pipeline, phase: Phase, workers: Workers
    ) -> None:
        assert phase.learning_rate is not None
        self._phase, self._passes = phase, pipeline.training.accumulation
        self.peak_rate = phase.learning_rate
        device, precision = workers.device, workers.precision(pipeline)
        self._objective = Objective(model, criterion, precision, traits.layout).train()
        if isinstance(model, Dial):
            _ = model.train_mode_modules  # Found now, and not inside the compiled step.
        self._objective.to(device, memory_format=traits.layout)  # type: ignore[call-overload]

        # A CUDA graph reuses its gradient buffers, so it cannot accumulate over passes.
        self._graphed = workers.compiles(pipeline) and device.type == "cuda" and self._passes == 1
        if workers.compiles(pipeline):
            torch.compiler.reset()  # Earlier jobs in this process count against the limit on recompiling.
            self._objective.compile(dynamic=False, mode="reduce-overhead" if self._graphed else None)
        network = model.network if isinstance(model, Dial) else model
        self._objective.ties_all = workers.count > 1 and not is_built_in(network)
        self._synchronised = workers.synchronise(self._objective)
        self._no_sync = (
            self._synchronised.no_sync if isinstance(self._synchronised, DistributedDataParallel) else nullcontext
        )

        self._learned = {name: weight for name, weight in self._objective.named_parameters() if weight.requires_grad}
        self._ema = {
            name: weight.detach().clone() for name, weight in self._learned.items() if name.startswith("model.")
        }
        self._trained: list[Tensor] = [self._learned[name] for name in self._ema]
        groups = [{"params": self._trained, "peak": self.peak_rate}]
        if own := [weight for name, weight in self._learned.items() if name not in self._ema]:
            groups.append({"params": own, "peak": criterion.learning_rate})
        self._optimiser = torch.optim.Adam(groups, betas=(0.9, 0.99), fused=True)
        self.scales_loss = precision == torch.float16
        """Whether a step whose gradient overflows is skipped, and the loss scale lowered."""
        self._scaler = torch.amp.GradScaler(device.type, enabled=self.scales_loss)
        self.after_forward: Callable[[], None] = lambda: None
        """Called when a pass holds all its activations, which is when it uses the most memory."""
        # As tensors, these can change without recompiling the step.
        self._alpha, self._level = torch.zeros((), device=device), torch.zeros((), device=device)

    def step(
        self, step: int, degraded: Tensor, clean: Tensor, alpha: float | list[float], level: float | list[float]
    ) -> dict[str, Tensor]:
        """Learns from this worker's share of a batch. Returns the losses on it, and `grad_norm` before clipping."""
        self._optimiser.zero_grad()
        torch.clear_autocast_cache()  # Inside a caller's autocast, it would keep the weights of the first step.
        if self._graphed:
            torch.compiler.cudagraph_mark_step_begin()
        totals: dict[str, Tensor] = {}
        passes = [
            (pair, own_alpha, own_level)
            for inputs, targets, own_alpha, own_level in _by_level(degraded, clean, alpha, level)
            for pair in zip(inputs.chunk(self._passes), targets.chunk(self._passes), strict=True)
        ]
        for index, (pair, own_alpha, own_level) in enumerate(passes, 1):
            self._alpha.fill_(own_alpha)
            self._level.fill_(own_level)
            parts = len(clean) / len(pair[1])
            with nullcontext() if index == len(passes) else self._no_sync():
                losses = self._synchronised(*pair, self._alpha, self._level)
                totals = {name: totals.get(name, 0) + loss.detach() / parts for name, loss in losses.items()}
                self.after_forward()
                self._scaler.scale(losses["loss"] / parts).backward()

        self._scaler.unscale_(self._optimiser)
        for group in self._optimiser.param_groups:
            group["lr"] = group["peak"] * learning_rate_share(self._phase, step)
            norm = nn.utils.get_total_norm([p.grad for p in group["params"] if p.grad is not None], foreach=True)
            totals.setdefault("grad_norm", norm)  # The model's group comes first.
            if self._phase.clip_norm:
                nn.utils.clip_grads_with_norm_(group["params"], self._phase.clip_norm, norm, foreach=True)
        self._scaler.step(self._optimiser)
        self._scaler.update()
        with torch.no_grad():
            torch._foreach_lerp_(list(self._ema.values()), self._trained, 1 - ema_decay(self._phase, step))
        return totals

    @torch.no_grad()
    def adopt_ema(self) -> None:
        torch._foreach_copy_(self._trained, list(self._ema.values()))

    @contextmanager
    def ema_weights(self) -> Iterator[None]:
        """Inside, the model has the EMA of its weights and is in evaluation mode."""
        live = [parameter.detach().clone() for parameter in self._trained]
        self.adopt_ema()
        self._objective.eval()
        yield
        self._objective.train()
        with torch.no_grad():
            torch._foreach_copy_(self._trained, live)

    def state(self) -> dict[str, Tensor]:
        """All that the next step depends on, by name."""
        state = {f"scaler/{name}": torch.tensor(value) for name, value in self._scaler.state_dict().items()}
        for name, weight in self._learned.items():
            state[f"weights/{name}"] = weight
            state |= {f"adam.{kind}/{name}": moment for kind, moment in self._optimiser.state[weight].items()}
        return state | {f"average/{name}": mean for name, mean in self._ema.items()}

    @torch.no_grad()
    def restore(self, state: dict[str, Tensor]) -> None:
        for name, weight in self._learned.items():
            weight.copy_(state[f"weights/{name}"])
            if f"adam.step/{name}" in state:
                # The fused kernel needs the moments in their weight's memory layout.
                self._optimiser.state[weight] = {
                    kind: torch.empty_like(weight).copy_(state[f"adam.{kind}/{name}"])
                    for kind in ("exp_avg", "exp_avg_sq")
                } | {"step": state[f"adam.step/{name}"].to(weight.device)}
        for name, mean in self._ema.items():
            mean.copy_(state[f"average/{name}"])
        if self._scaler.is_enabled() and "scaler/scale" in state:
            self._scaler.load_state_dict({name: state[f"scaler/{name}"].item() for name in self._scaler.state_dict()})
