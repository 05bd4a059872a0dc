"""Deep Network Interpolation (Wang et al. 2019)."""

from torch import nn

from ftn_platform.methods.method import Adapter, Method
from ftn_platform.methods.weight_adapter import Offset, WeightAdapter


class DNI(Method):
    """Fine-tunes every parameter, and blends the two sets."""

    name: str = "dni"

    @property
    def learning_rate(self) -> float:
        return 1e-3

    def adapter(self, network: nn.Module) -> Adapter:
        parameters = (own for layer in self.chosen(network, (nn.Module,)).values() for own in layer.parameters(False))
        return WeightAdapter(network, {parameter: Offset for parameter in parameters if parameter.is_floating_point()})
