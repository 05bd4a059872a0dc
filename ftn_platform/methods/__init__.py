"""The ways in which α can change a network."""

from ftn_platform.config import Registry
from ftn_platform.methods.adafm import AdaFM
from ftn_platform.methods.alpha_maps import fixed_call_order
from ftn_platform.methods.cfsnet import CFSNet
from ftn_platform.methods.dni import DNI
from ftn_platform.methods.dynamic_net import DynamicNet
from ftn_platform.methods.ftn import FTN, FullFTN
from ftn_platform.methods.gradient_flow import check_gradient_flow, training_mode
from ftn_platform.methods.method import Adapter, Method
from ftn_platform.methods.weight_adapter import WeightAdapter

METHODS = Registry[Method]("method", Method, FTN, FullFTN, DNI, AdaFM, CFSNet, DynamicNet)

__all__ = [
    "DNI",
    "FTN",
    "METHODS",
    "AdaFM",
    "Adapter",
    "CFSNet",
    "DynamicNet",
    "FullFTN",
    "Method",
    "WeightAdapter",
    "check_gradient_flow",
    "fixed_call_order",
    "training_mode",
]
