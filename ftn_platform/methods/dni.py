"""Deep Network Interpolation (Wang et al. 2019)."""

from torch import nn

from ftn_platform.methods.method import Adapter, Method
from ftn_platform.methods.weights import Offset, WeightAdapter


class DNI(Method):
    """Fine-tunes every parameter, and blends the two sets."""

    name: str = "dni"

    @property
    def learning_rate(self) -> float:
        return 1e-3

    def adapter(self, network: nn.Module) -> Adapter:
        return WeightAdapter(network, dict.fromkeys(network.parameters(), Offset))
