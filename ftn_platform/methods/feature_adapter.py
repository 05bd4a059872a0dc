"""Adapters that add α times a learned branch to a layer's output. They add layers, so they cannot fold."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, cast

from torch import Tensor, nn

from ftn_platform.errors import UserError
from ftn_platform.methods.alpha_maps import LayoutMismatch, check_layout, mix_outputs
from ftn_platform.methods.method import Adapter, GradientFlow, matching, resize_map

CONVOLUTIONS = (nn.Conv2d, nn.ConvTranspose2d)


class Branch(nn.Module, ABC):
    """Adds α times a learned change to the output of one layer."""

    alpha: Tensor | None = None
    """Set only during the adapter's forward pass. While it is None, the hooks do nothing."""

    @abstractmethod
    def forward(self, output: Tensor) -> Tensor:
        """The change at α = 1, given the layer's output. It starts at zero."""

    def register_hooks(self, layer: nn.Module) -> None:
        layer.register_forward_hook(self._after)

    def _after(self, layer: nn.Module, inputs: tuple[Any, ...], output: Tensor) -> Tensor:
        if self.alpha is None:
            return output
        if self.alpha.ndim:
            check_layout(output, self.alpha)
        return output.addcmul(resize_map(self.alpha, output), self(output))


class FeatureAdapter(Adapter):
    def __init__(self, network: nn.Module, branches: Mapping[str, Branch]) -> None:
        """`branches` maps each layer's name to the branch that is added to its output."""
        super().__init__()
        self.layers = list(branches)
        self.branches = nn.ModuleList(branches.values())
        for name, branch in branches.items():
            branch.register_hooks(network.get_submodule(name))

    def forward(self, network: nn.Module, x: Tensor, alpha: Tensor) -> Tensor:
        self._set(alpha.expand(len(x), -1, -1, -1) if alpha.ndim else alpha)
        try:
            return network(x.clone() if alpha.ndim else x)
        except LayoutMismatch:
            return mix_outputs(partial(self, network), x, alpha)
        finally:
            self._set(None)

    def gradient_flow(self, network: nn.Module, x: Tensor) -> GradientFlow:
        self.zero_grad()
        if (output := self(network, x.clone(), x.new_ones(()))).requires_grad:
            output.sum().backward()
        pairs = zip(self.layers, self.branches, strict=True)
        return GradientFlow(
            [name for name, branch in pairs if all(weight.grad is None for weight in branch.parameters())]
        )

    def _set(self, alpha: Tensor | None) -> None:
        for branch in self.branches:
            cast(Branch, branch).alpha = alpha


def chosen_layers(network: nn.Module, layers: Sequence[str] | None, default: str) -> dict[str, nn.Module]:
    """The modules that match `layers` or, if that is unset, those listed in the network's attribute `default`."""
    if not (patterns := layers or getattr(network, default, None)):
        convolutions = [name for name, layer in network.named_modules() if isinstance(layer, CONVOLUTIONS)]
        raise UserError(
            "This method must be told where to attach to your network. Name its modules, as in "
            f"method.layers=[{','.join(convolutions[:2])}], or in Python with layers=[…]."
        )
    return matching(network, patterns)


def output_channels(name: str, layer: nn.Module) -> int:
    convolutions = [module for module in layer.modules() if isinstance(module, CONVOLUTIONS)]
    if not convolutions:
        raise UserError(f"Layer '{name}' holds no convolution, so its width is unknown. Choose another.")
    return convolutions[-1].out_channels
