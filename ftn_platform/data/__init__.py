"""From wherever images are to batches of patches."""

from ftn_platform.data.pool import Pool, check_pool
from ftn_platform.data.shards import Entry, ImageSet, open_shards, shard_once, write_shards
from ftn_platform.data.sources import ImageFile, check_source, list_images
from ftn_platform.data.splits import Splits, prepare_splits

__all__ = [
    "Entry",
    "ImageFile",
    "ImageSet",
    "Pool",
    "Splits",
    "check_pool",
    "check_source",
    "list_images",
    "open_shards",
    "prepare_splits",
    "shard_once",
    "write_shards",
]
