"""`ftn shards`"""

import itertools
from argparse import Namespace

from ftn_platform import storage
from ftn_platform.cli.reply import Reply
from ftn_platform.data import list_images, write_shards
from ftn_platform.progress import StepBars


def run(arguments: Namespace) -> Reply:
    files, done = list_images(arguments.source), itertools.count(1)
    with StepBars() as bars:
        images = write_shards(
            files,
            storage.locate(arguments.out),
            advance=lambda: bars.advance("images", next(done), len(files)),
        )
    document = {
        "folder": str(images.folder),
        "images": len(images),
        "skipped": len(files) - len(images),
        "shards": len({entry.shard for entry in images.entries}),
        "fingerprint": images.fingerprint,
    }
    return Reply(document, ["{images} images in {shards} shard(s) at {folder}; {skipped} skipped.".format(**document)])
