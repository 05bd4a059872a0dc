"""`ftn shards`"""

from argparse import Namespace

from ftn_platform import storage
from ftn_platform.cli.reply import Reply
from ftn_platform.data import read_manifest, write_shards


def run(arguments: Namespace) -> Reply:
    images = write_shards(arguments.source, storage.locate(arguments.out))
    manifest = read_manifest(images.folder)
    document = {
        "folder": str(images.folder),
        "images": len(images),
        "skipped": len(manifest.skipped),
        "shards": len(manifest.shards),
        "fingerprint": images.fingerprint,
    }
    return Reply(document, ["{images} images in {shards} shard(s) at {folder}; {skipped} skipped.".format(**document)])
