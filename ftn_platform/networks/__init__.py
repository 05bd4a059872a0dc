"""The base networks."""

from typing import Any

from ftn_platform.config import Registry
from ftn_platform.networks.adafm_net import AdaFMNet
from ftn_platform.networks.network import Architecture, Network, Traits, traits

NETWORKS = Registry[Architecture]("network", AdaFMNet)


def build_network(name: str, **options: Any) -> Network:
    """A new network with random weights."""
    return NETWORKS.resolve({"name": name, **options}).build()


__all__ = ["NETWORKS", "Architecture", "Network", "Traits", "build_network", "traits"]
