"""The base classes and functions that plug-ins import."""

from ftn_platform.methods import Adapter, Method, WeightAdapter
from ftn_platform.methods.feature_adapter import Branch, FeatureAdapter
from ftn_platform.methods.filters import FILTER_LAYERS, filter_transitions
from ftn_platform.methods.weight_adapter import Offset
from ftn_platform.networks import Architecture, Network, Traits
from ftn_platform.tasks import Criterion, Restoration, Task

__all__ = [
    "FILTER_LAYERS",
    "Adapter",
    "Architecture",
    "Branch",
    "Criterion",
    "FeatureAdapter",
    "Method",
    "Network",
    "Offset",
    "Restoration",
    "Task",
    "Traits",
    "WeightAdapter",
    "filter_transitions",
]
