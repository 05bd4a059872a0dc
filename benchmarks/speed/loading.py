"""Patches per second on one core, from a set ten times the pool."""

import time

import torch

from benchmarks.speed.peer import basicsr
from benchmarks.speed.setting import (
    BATCH,
    HEIGHT,
    PATCH,
    SIGMA,
    SMALL,
    WIDTH,
    Setting,
    new_network,
    show,
    steps_per_second,
    validation_psnr,
)
from ftn_platform.tasks import TASKS
from ftn_platform.training import Workers
from ftn_platform.training.batches import batches
from ftn_platform.workflow.plan import splits_of


def loader(setting: Setting) -> None:
    job = {"folder": setting.sub_images, "batch": BATCH, "patch": PATCH, "sigma": SIGMA}
    theirs = BATCH * basicsr(**job, steps=60, workers=0, network=None)["steps_per_second"]
    tenth = 3 * HEIGHT * WIDTH * len(list(setting.large.iterdir())) // 10
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    # How often a pixel is drawn follows from the length of the run; these are its two limits.
    for reuse, planned, timed in ((4, 300_000, 3000), (0.25, 300, 300)):
        pipeline = setting.pipeline(SMALL, data__train=str(setting.large), data__pool=tenth, base__steps=planned)
        with batches(TASKS.resolve(pipeline.task), splits_of(pipeline).train, pipeline, 3, False, Workers(0)) as draw:
            start = time.process_time()  # Counts the thread that decodes too.
            for step in range(timed):
                draw(step)
            ours = BATCH * timed / (time.process_time() - start)
        each = reuse * HEIGHT * WIDTH / PATCH**2
        show(f"Loading at {each:.0f} patches per decoded image, beside BasicSR", ours, theirs, "patches/s per core")
    torch.set_num_threads(threads)

    size = 3 * sum(entry.area for entry in splits_of(setting.pipeline(SMALL)).train.entries)
    for name, pool in (("a tenth", size // 10), ("all", size)):
        pipeline = setting.pipeline(SMALL, data__pool=pool, base__steps=1000, network__skip=True)
        steps_per_second(network := new_network(pipeline), pipeline)
        print(f"  1000 steps with {name} of the photos in the pool: {validation_psnr(network, pipeline):.2f} dB")
