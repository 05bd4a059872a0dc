"""The ways in which α can change a network."""

from ftn_platform.config import Registry
from ftn_platform.methods.ftn import FTN
from ftn_platform.methods.method import Adapter, Method

METHODS = Registry[Method]("method", FTN)

__all__ = ["FTN", "METHODS", "Adapter", "Method"]
