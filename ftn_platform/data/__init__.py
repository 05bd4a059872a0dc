"""The data pipeline: sources, shards, splits, and batches of training patches."""

from ftn_platform.data.files import images_among, list_files, no_images
from ftn_platform.data.pairs import PairedSet, pair_up
from ftn_platform.data.pool import Pool, check_pool, fits_pool
from ftn_platform.data.shard_format import Entry, ImageSet, open_shards, read_manifest
from ftn_platform.data.sharding import shard_once, write_shards
from ftn_platform.data.sources import check_source
from ftn_platform.data.splits import Splits, first_few, prepare_splits

__all__ = [
    "Entry",
    "ImageSet",
    "PairedSet",
    "Pool",
    "Splits",
    "check_pool",
    "check_source",
    "first_few",
    "fits_pool",
    "images_among",
    "list_files",
    "no_images",
    "open_shards",
    "pair_up",
    "prepare_splits",
    "read_manifest",
    "shard_once",
    "write_shards",
]
