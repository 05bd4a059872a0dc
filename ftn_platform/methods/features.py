"""Features as a function of α: the mechanism of the methods that add layers, and so cannot fold."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, cast

from torch import Tensor, nn

from ftn_platform.errors import UserError, unknown
from ftn_platform.methods.method import Adapter, fit_map
from ftn_platform.networks import Network


class Branch(nn.Module, ABC):
    """Adds α times a learned change to the output of one layer."""

    alpha: Tensor | None = None
    """Set only while the adapter runs the network, which is otherwise the plain base."""

    @abstractmethod
    def forward(self, output: Tensor) -> Tensor:
        """The change at α = 1, given the layer's output. It starts at zero."""

    def follow(self, layer: nn.Module) -> None:
        layer.register_forward_hook(self._after)

    def _after(self, layer: nn.Module, inputs: tuple[Any, ...], output: Tensor) -> Tensor:
        if self.alpha is None:
            return output
        return output.addcmul(fit_map(self.alpha, output), self(output))


class FeatureAdapter(Adapter):
    def __init__(self, network: nn.Module, branches: Mapping[str, Branch]) -> None:
        """`branches` maps the names of layers to what follows them."""
        super().__init__()
        self.branches = nn.ModuleList(branches.values())
        for name, branch in branches.items():
            branch.follow(network.get_submodule(name))

    def forward(self, network: nn.Module, x: Tensor, alpha: Tensor) -> Tensor:
        self._set(alpha)
        try:
            return network(x)
        finally:
            self._set(None)

    def _set(self, alpha: Tensor | None) -> None:
        for branch in self.branches:
            cast(Branch, branch).alpha = alpha


def chosen_layers(network: nn.Module, layers: Sequence[str] | None, default: str) -> dict[str, nn.Module]:
    """The `layers` by name, else those in the network's attribute `default`."""
    if not layers and not isinstance(network, Network):
        raise UserError("This method must be told where to attach to your network. Name its modules in layers=[…].")
    modules = dict(network.named_modules())
    names = layers or getattr(network, default)
    for name in names:
        if name not in modules:
            raise unknown("layer", name, modules)
    return {name: modules[name] for name in names}


def output_channels(name: str, layer: nn.Module) -> int:
    convolutions = [module for module in layer.modules() if isinstance(module, nn.Conv2d)]
    if not convolutions:
        raise UserError(f"Layer '{name}' holds no convolution, so its width is unknown. Choose another.")
    return convolutions[-1].out_channels
