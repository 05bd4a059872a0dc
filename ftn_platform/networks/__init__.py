"""The base networks."""

from collections.abc import Mapping
from typing import Any

from ftn_platform.config import Registry, validate
from ftn_platform.networks.adafm_net import AdaFMNet
from ftn_platform.networks.cfsnet_backbone import CFSNet10, CFSNet30
from ftn_platform.networks.esrgan import ESRGAN
from ftn_platform.networks.graph import Graph
from ftn_platform.networks.network import Architecture, Network, Traits
from ftn_platform.networks.pooling import Moments, ReplacedStatistics
from ftn_platform.networks.pretrained import Pretrained
from ftn_platform.networks.probe import (
    architecture_of,
    clone,
    input_channels,
    is_built_in,
    preserve_rng,
    probe_input,
    quiet_tracing,
    traits,
)
from ftn_platform.networks.state_files import METADATA_KEY, ExportMetadata, decode_state, encode_state
from ftn_platform.networks.transform_net import TransformNet

NETWORKS = Registry[Architecture](
    "network", Architecture, AdaFMNet, CFSNet10, CFSNet30, ESRGAN, TransformNet, Pretrained
)


def build_network(name: str, **options: Any) -> Network:
    """A new network with random weights, or for `pretrained` with those of its `checkpoint`."""
    return NETWORKS.resolve({"name": name, **options}).build()


def stored_architecture(description: Mapping[str, Any]) -> Architecture:
    """The architecture that a saved model or an export describes. Only they can hold a graph."""
    if description["name"] == "graph":
        return validate(Graph, description, "network")
    return NETWORKS.resolve(description)


__all__ = [
    "METADATA_KEY",
    "NETWORKS",
    "Architecture",
    "ExportMetadata",
    "Moments",
    "Network",
    "Pretrained",
    "ReplacedStatistics",
    "Traits",
    "architecture_of",
    "build_network",
    "clone",
    "decode_state",
    "encode_state",
    "input_channels",
    "is_built_in",
    "preserve_rng",
    "probe_input",
    "quiet_tracing",
    "stored_architecture",
    "traits",
]
