"""The one image reader and writer."""

from ftn_platform.images.codec import SUFFIXES, decode, encode, is_image_name
from ftn_platform.images.picture import Picture, quantise, to_pixels, to_tensor

__all__ = ["SUFFIXES", "Picture", "decode", "encode", "is_image_name", "quantise", "to_pixels", "to_tensor"]
