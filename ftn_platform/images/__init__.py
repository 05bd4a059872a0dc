"""Reading and writing images, for training, evaluation and serving alike."""

from ftn_platform.images.codec import MAX_FILE_BYTES, check_file_size, decode, decode_for_output, encode
from ftn_platform.images.formats import OTHER_SUFFIXES, SUFFIXES, format_of, is_hidden, is_image_name
from ftn_platform.images.picture import Picture, quantise, to_pixels, to_tensor
from ftn_platform.images.transparency import fill_invisible, invisible, with_pixels

__all__ = [
    "MAX_FILE_BYTES",
    "OTHER_SUFFIXES",
    "SUFFIXES",
    "Picture",
    "check_file_size",
    "decode",
    "decode_for_output",
    "encode",
    "fill_invisible",
    "format_of",
    "invisible",
    "is_hidden",
    "is_image_name",
    "quantise",
    "to_pixels",
    "to_tensor",
    "with_pixels",
]
