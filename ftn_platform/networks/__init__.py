"""The base networks."""

from typing import Any

from ftn_platform.config import Registry
from ftn_platform.networks.adafm_net import AdaFMNet
from ftn_platform.networks.cfsnet import CFSNet10, CFSNet30
from ftn_platform.networks.esrgan import ESRGAN
from ftn_platform.networks.network import Architecture, Network, Traits
from ftn_platform.networks.probe import architecture_of, traits
from ftn_platform.networks.transform_net import TransformNet

NETWORKS = Registry[Architecture]("network", AdaFMNet, CFSNet10, CFSNet30, ESRGAN, TransformNet)


def build_network(name: str, **options: Any) -> Network:
    """A new network with random weights."""
    return NETWORKS.resolve({"name": name, **options}).build()


__all__ = ["NETWORKS", "Architecture", "Network", "Traits", "architecture_of", "build_network", "traits"]
