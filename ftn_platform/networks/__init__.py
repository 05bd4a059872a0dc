"""The base networks."""

from typing import Any

from ftn_platform.config import Registry
from ftn_platform.networks.adafm_net import AdaFMNet
from ftn_platform.networks.cfsnet_backbone import CFSNet10, CFSNet30
from ftn_platform.networks.esrgan import ESRGAN
from ftn_platform.networks.network import Architecture, Network, Traits
from ftn_platform.networks.pooling import Moments, ReplacedStatistics
from ftn_platform.networks.pretrained import Pretrained, read_state
from ftn_platform.networks.probe import (
    architecture_of,
    clone,
    input_channels,
    is_built_in,
    preserve_rng,
    probe_input,
    traits,
)
from ftn_platform.networks.transform_net import TransformNet

NETWORKS = Registry[Architecture](
    "network", Architecture, AdaFMNet, CFSNet10, CFSNet30, ESRGAN, TransformNet, Pretrained
)


def build_network(name: str, **options: Any) -> Network:
    """A new network with random weights, or for `pretrained` with those of its `checkpoint`."""
    return NETWORKS.resolve({"name": name, **options}).build()


__all__ = [
    "NETWORKS",
    "Architecture",
    "Moments",
    "Network",
    "Pretrained",
    "ReplacedStatistics",
    "Traits",
    "architecture_of",
    "build_network",
    "clone",
    "input_channels",
    "is_built_in",
    "preserve_rng",
    "probe_input",
    "read_state",
    "traits",
]
