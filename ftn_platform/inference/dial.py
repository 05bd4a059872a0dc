"""The dial: a frozen base network, its adapter, and the calibration from levels to α."""

import inspect
import os
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor, nn
from upath import UPath

from ftn_platform import storage
from ftn_platform.config import Settings
from ftn_platform.errors import UserError
from ftn_platform.images import Picture
from ftn_platform.inference.estimator import Estimator, Restore
from ftn_platform.inference.own_networks import describe_base
from ftn_platform.inference.saved_model import read_model, write_model
from ftn_platform.inference.tiling import run_padded
from ftn_platform.methods import METHODS, Method, WeightAdapter, check_gradient_flow, training_mode
from ftn_platform.networks import (
    Network,
    Traits,
    architecture_of,
    clone,
    input_channels,
    is_built_in,
    preserve_rng,
    stored_architecture,
    traits,
)
from ftn_platform.tasks import TASKS, Restoration, Task

# An adapter changes the network for the length of a call, which another thread must not see.
_ADAPTER_LOCK = threading.RLock()
_ESTIMATOR = "estimator."


class Calibration(Settings):
    """A piecewise-linear map from level to α."""

    levels: tuple[float, ...]
    alphas: tuple[float, ...]
    fade: tuple[tuple[float, float], ...] = ()
    """The level and α of points between Off and the dial."""

    def alpha_for(self, level: float) -> float:
        low, high = min(self.levels), max(self.levels)
        if not low <= level <= high:
            raise UserError(f"Level {level:g} is outside this model's range. Give one from {low:g} to {high:g}.")
        order = np.argsort(self.levels)
        return round(float(np.interp(level, np.take(self.levels, order), np.take(self.alphas, order))), 9)

    def clamp(self, level: float) -> float:
        return min(max(level, min(self.levels)), max(self.levels))


class Faded(nn.Module):
    """A network whose output is blended with its input, which has the weight `share`."""

    def __init__(self, network: nn.Module, share: float) -> None:
        super().__init__()
        self.network, self.share = network, share

    def forward(self, x: Tensor) -> Tensor:
        return self.network(x.clone()).to(x).lerp(x, self.share)


class Dial(nn.Module):
    """A network whose behaviour moves from its own at α = 0 to the adapted one at α = 1."""

    def __init__(self, network: nn.Module, method: Method) -> None:
        super().__init__()
        if isinstance(network, Dial):
            raise UserError("This is a dial already. Give its base, model.network, or model.fold(alpha) for one α.")
        self.network = clone(network).requires_grad_(False).eval()
        self.method = method
        with preserve_rng(network):
            self.adapter = method.adapter(self.network).to(next(self.network.parameters()))
        self.task: Task | None = None
        self.calibration: Calibration | None = None
        self.estimator: Estimator | None = None
        self.validation: dict[str, Any] | None = None
        """The record of the images that calibrated it, from which `ftn register` finds them."""

    @cached_property
    def traits(self) -> Traits:
        with _ADAPTER_LOCK:
            base = traits(self.network)
        return replace(base, reach=base.reach and self.method.receptive_radius(base.reach, base.multiple))

    @cached_property
    def train_mode_modules(self) -> list[nn.Module]:
        """The modules that pass gradients only in training mode. Refuses a network that cannot be adapted."""
        if is_built_in(self.network):
            return []
        with _ADAPTER_LOCK:
            network = self.network
            channels = network.traits.colours if isinstance(network, Network) else input_channels(network)
            return list(map(network.get_submodule, check_gradient_flow(network, self.method, channels)))

    @property
    def folds(self) -> bool:
        """Whether the method changes only weights."""
        return isinstance(self.adapter, WeightAdapter)

    @property
    def off_alpha(self) -> float | None:
        """The α that gives the input back: -1, or 2 if the second level is the lighter. None unless it restores."""
        if not isinstance(self.task, Restoration) or self.task.scale > 1:
            return None
        first, second = (abs(level - self.task.off_level) for level in self.task.levels)
        return -1.0 if first <= second else 2.0

    @property
    def alpha_range(self) -> tuple[float, float]:
        """Beyond 0 or 1, α blends that end's output with the input."""
        return min(self.off_alpha or 0.0, 0.0), max(self.off_alpha or 1.0, 1.0)

    @property
    def level_table(self) -> Calibration:
        """Every level that this dial serves, from Off if it has that, in the order of α."""
        if self.calibration is None:
            raise UserError("This model has no levels yet. Train it with ftn.adapt, or give α itself.")
        table = dict([*zip(self.calibration.levels, self.calibration.alphas, strict=True), *self.calibration.fade])
        if isinstance(self.task, Restoration) and self.off_alpha:
            table.setdefault(self.task.off_level, self.off_alpha)
        first, last = self.calibration.levels[0], self.calibration.levels[-1]
        levels = sorted(table, reverse=first > last)
        return Calibration(levels=tuple(levels), alphas=tuple(table[level] for level in levels))

    @property
    def estimates(self) -> bool:
        """Whether `estimate_level` works."""
        return bool(self.estimator or (self.task and type(self.task).estimate_level is not Task.estimate_level))

    @property
    def restore_patches(self) -> Restore:
        """What the estimator may run on its patches, which are on the CPU."""
        if not (isinstance(self.task, Restoration) and self.task.compresses and self.task.scale == 1):
            return None
        weight, base = next(self.parameters()), partial(self, alpha=0.0)
        return lambda patches: run_padded(base, self.traits, patches.to(weight)).to(patches)

    def check_alpha(self, alpha: float) -> float:
        low, high = self.alpha_range
        if not low <= alpha <= high:
            raise UserError(f"α must be from {low:g} to {high:g}, but it is {alpha:g}.")
        return float(alpha)

    def train(self, mode: bool = True) -> Self:
        """The base stays in evaluation mode, so its normalisation statistics never move."""
        super().train(mode)
        self.network.eval()
        return self

    def forward(self, x: Tensor, alpha: float | Tensor) -> Tensor:
        """`x` is float (B, C, H, W) in [0, 1]. `alpha` is a number, or a (B, 1, H, W) map, in `alpha_range`."""
        if not (isinstance(x, Tensor) and x.is_floating_point()):
            raise UserError("A dial takes a float torch.Tensor of the shape (B, C, H, W), with values in [0, 1].")
        weight = next(self.network.parameters())
        alpha = torch.as_tensor(alpha, dtype=weight.dtype, device=weight.device)
        if alpha.ndim and not (
            alpha.ndim == 4 and alpha.shape[0] in (1, len(x)) and alpha.shape[1:] in ((1, *x.shape[2:]), (1, 1, 1))
        ):
            expected = (len(x), 1, *x.shape[2:])
            raise UserError(f"An α-map for this input has shape {expected}, not {tuple(alpha.shape)}.")
        low, high = (self.check_alpha(extreme.item()) for extreme in alpha.detach().aminmax())
        if low < 0 or high > 1:
            return self(x.clone(), inner := alpha.clamp(0, 1)).to(x).lerp(x, (alpha - inner).abs().to(x))
        with _ADAPTER_LOCK:
            if not (torch.is_grad_enabled() and self.train_mode_modules):
                return self.adapter(self.network, x, alpha)
            # Training mode rounds differently, so the value comes from evaluation mode, and the gradient from training.
            with torch.no_grad():
                exact = self.adapter(self.network, x.clone(), alpha)
            differentiable = self.training_forward(x, alpha)
            return exact + (differentiable - differentiable.detach())

    def training_forward(self, x: Tensor, alpha: Tensor) -> Tensor:
        """`forward` for the training step, without the input checks, which would synchronise with the GPU."""
        with training_mode(self.train_mode_modules):
            return self.adapter(self.network, x, alpha)

    def fold(self, alpha: float) -> nn.Module:
        """A plain network of the base's own class that behaves as this dial does at `alpha`.

        Towards Off, it is inside a module that blends its output with the input.
        """
        if not isinstance(self.adapter, WeightAdapter):
            raise UserError(f"{self.method.label} adds layers, so it does not fold. Call model(x, alpha=…) instead.")
        inner = min(max(self.check_alpha(alpha), 0.0), 1.0)
        with _ADAPTER_LOCK:
            folded = self.adapter.fold(self.network, inner)
        return folded if inner == alpha else Faded(folded, abs(alpha - inner))

    def at(self, alpha: float) -> Callable[[Tensor], Tensor]:
        """A callable for a fixed α, folded if the method allows. It is the fastest way to run many inputs."""
        return self.fold(alpha) if self.folds else partial(self, alpha=self.check_alpha(alpha))

    def alpha_for(self, level: float | Literal["off"]) -> float:
        """The calibrated α for `level`, as found on the validation images."""
        table = self.level_table
        if level != "off":
            return table.alpha_for(level)
        if self.off_alpha is None:
            raise UserError("This model has no Off: only one that restores, at the input's size, does. Give a number.")
        return self.off_alpha

    def check_estimates(self) -> None:
        if not self.estimates:
            raise UserError("This model cannot estimate an image's level. Give the level as a number.")

    def estimate_level(self, picture: Picture, file: bytes = b"") -> float:
        """The level of a degraded `picture` that was read from `file`. It may be beyond this dial's range."""
        self.check_estimates()
        assert self.task is not None
        if self.estimator and not self.task.knows_level(file):
            return self.estimator(picture, self.traits.colours, self.restore_patches)
        return self.task.estimate_level(picture, file)

    def save(self, folder: str | os.PathLike[str] | UPath, graph: bool = True) -> None:
        """Writes the base, the adapter, the task, the calibration and the estimator for `ftn.load`.

        Without `graph`, a base of the user's own class is not traced, and loading it needs that class.
        """
        parts = {
            "network": describe_base(self) if graph else architecture_of(self.network),
            "method": self.method,
            "task": self.task,
            "calibration": self.calibration,
        }
        description = {name: part and part.model_dump(mode="json") for name, part in parts.items()}
        estimator = {_ESTIMATOR + name: each for name, each in self.estimator.tensors.items()} if self.estimator else {}
        with _ADAPTER_LOCK:
            write_model(
                storage.locate(folder), description | {"validation": self.validation}, self.state_dict() | estimator
            )


def attach(network: nn.Module, method: Method) -> Dial:
    """A dial on a frozen copy of `network`. Until it is trained, or given a checkpoint, it changes no output."""
    if not isinstance(network, nn.Module) or not isinstance(method, Method):
        raise UserError("attach takes a torch.nn.Module and a method, as in ftn.attach(net, ftn.FTN()).")
    if next(network.parameters(), None) is None:
        raise UserError("This network has no parameters, so there is nothing to adapt.")
    if isinstance(network, torch.jit.ScriptModule):
        raise UserError("A TorchScript network hides its layers. Attach to the module that it was made from.")
    dial = Dial(network, method)
    try:
        inspect.signature(network.forward).bind(None)
    except TypeError as error:
        raise UserError(
            f"A dial calls its network with the images alone, which this one refuses: {error}. "
            "Wrap it in a module that supplies the rest."
        ) from None
    method.initialise(dial.adapter, dial.network)
    _ = dial.train_mode_modules
    return dial


def load_folder(folder: str | os.PathLike[str] | UPath, network: nn.Module | None = None) -> Dial:
    """The model that `Dial.save` wrote. `network` gives the base's structure; its weights are not used."""
    description, tensors = read_model(storage.locate(folder))
    if network is None:
        if description["network"] is None:
            raise UserError(
                f"{folder} is built on a network of your own, and holds no graph of it. Load it with "
                "ftn.load(…, network=net). Saving it again then adds the graph, or says why it cannot."
            )
        base = {key.removeprefix("network."): value for key, value in tensors.items() if key.startswith("network.")}
        network = stored_architecture(description["network"]).build_for(base)
    dial = Dial(network, METHODS.resolve(description["method"]))
    own = {name.removeprefix(_ESTIMATOR): tensors.pop(name) for name in list(tensors) if name.startswith(_ESTIMATOR)}
    dial.estimator = Estimator(own) if own else None
    try:
        dial.load_state_dict(tensors)
    except RuntimeError as error:
        raise UserError(f"{folder} was saved from another network: {str(error).splitlines()[1].strip()}") from None
    dial.task = description["task"] and TASKS.resolve(description["task"])
    dial.calibration = description["calibration"] and Calibration(**description["calibration"])
    dial.validation = description.get("validation")
    return dial.eval()
