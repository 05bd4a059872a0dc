"""Peak memory of the training loop on sets that are two and ten times the pool."""

import argparse
import math
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from ftn_platform import storage
from ftn_platform.allocator import keep_freed_memory
from ftn_platform.config import load_pipeline
from ftn_platform.data import Entry, ImageSet, open_shards, write_shards
from ftn_platform.images import Picture, encode
from ftn_platform.networks import NETWORKS
from ftn_platform.recipe import resolve
from ftn_platform.tasks import TASKS
from ftn_platform.training import Workers, train

HEIGHT, WIDTH = 1356, 2040  # DIV2K's usual size.
PATCH, BATCH = 64, 16

loaded: list[str] = []


class Watched(ImageSet):
    def by_shard(self) -> Iterator[list[tuple[Entry, bytes]]]:
        loaded.extend(entry.name for entry in self.entries)
        return super().by_shard()


def write_images(folder: Path, count: int) -> None:
    """Stripes, which are cheap to store and to decode."""
    folder.mkdir(exist_ok=True)
    for index in range(len(list(folder.iterdir())), count):
        column = np.random.default_rng(index).integers(256, size=(HEIGHT, 1, 3), dtype=np.uint8)
        (folder / f"{index}.png").write_bytes(encode(Picture(column.repeat(WIDTH, axis=1)), ".png"))


def measure(shards: str, pool: int, steps: int) -> tuple[int, int, int]:
    """Trains as `ftn train` does. Returns the peak in bytes, the images loaded, and how many of them differ."""
    keep_freed_memory()
    settings = {
        "data": {"train": shards, "pool": pool, "patch": PATCH, "batch": BATCH},
        "network": {"channels": 4, "blocks": 1},
        "base.steps": steps,
    }
    pipeline = resolve(load_pipeline("quickstart", settings))
    images = open_shards(storage.locate(shards))
    network, task = NETWORKS.resolve(pipeline.network).build(), TASKS.resolve(pipeline.task)
    train(network, task, Watched(images.folder, images.entries), pipeline, Workers(gpus=0))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return peak, len(loaded), len(set(loaded))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pool", type=float, default=1, help="in GB")
    pool = int(parser.parse_args().pool * 10**9)
    # A chunk is replaced only after a quarter of its pixels are drawn, so these steps cover the larger set once.
    steps = math.ceil(10 * pool / 3 / 4 / (BATCH * PATCH**2))
    peaks = []
    with tempfile.TemporaryDirectory() as folder:
        for times in (2, 10):
            count, shards = math.ceil(times * pool / (3 * HEIGHT * WIDTH)), f"{folder}/shards-{times}"
            write_images(Path(folder, "images"), count)
            write_shards(f"{folder}/images", storage.locate(shards))
            start = time.monotonic()
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                peak, loads, different = process.submit(measure, shards, pool, steps).result()
            peaks.append(peak)
            print(
                f"{times} × the pool: peak {peak / 10**9:.3f} GB; {steps} steps in {time.monotonic() - start:.0f} s; "
                f"{loads} loads of {different} of {count} images",
                flush=True,
            )
    print(f"The peaks differ by {peaks[1] / peaks[0] - 1:+.1%}.")


if __name__ == "__main__":
    main()
