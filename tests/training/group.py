"""One of several processes that form a group as a sweep's workers do, and print what became of them."""

import json
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import psutil
import torch

import ftn_platform as ftn
from ftn_platform import storage
from ftn_platform.config import load_pipeline, parse_overrides
from ftn_platform.data import shard_once
from ftn_platform.recipe import resolve
from ftn_platform.tasks import Denoise
from ftn_platform.training import Cancelled, Checkpoints, Profiled, Progress, Workers, train


def in_a_new_thread(function, *arguments):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *arguments).result()


def job(name, cancel_at):
    settings = [*sys.argv[1:], "base.steps=200" if cancel_at else "training.profile=true"]
    pipeline = resolve(load_pipeline("quickstart", parse_overrides([*settings, "training.checkpoint_seconds=0"])))
    images = shard_once(pipeline.data.train, storage.locate(f"cache-{workers.rank}"))
    network, cancelled, events = ftn.build_network("adafm-net", channels=8, blocks=1), threading.Event(), []

    class Cancelling(Denoise):
        def degrade(self, clean, level, generator):
            events.append("step")
            if workers.is_main and events.count("step") == cancel_at:
                cancelled.set()
            return super().degrade(clean, level, generator)

    checkpoints = Checkpoints(storage.locate(name))
    try:
        train(network, Cancelling(), images, pipeline, workers, lambda step: {}, events.append, checkpoints, cancelled)
    except Cancelled:
        return {"steps": events.count("step"), "checkpoint": checkpoints.latest()[0]}
    return {
        "weights": torch.cat([weight.flatten() for weight in network.parameters()]).tolist(),
        "traces": sum(isinstance(event, Profiled) for event in events),
        "reports": any(isinstance(event, Progress) for event in events),
    }


workers = in_a_new_thread(Workers, 0)
seen = {"cancelled": in_a_new_thread(job, "first", 5), "next": in_a_new_thread(job, "second", None)}
seen["listening"] = [each.laddr.ip for each in psutil.Process().net_connections() if each.status == "LISTEN"]

torch.distributed.group.WORLD.set_timeout(timedelta(seconds=0.5))  # Stands for the hours that a collective may take.
if workers.is_main:
    time.sleep(2)
seen["broadcast"] = in_a_new_thread(workers.broadcast, workers.rank + 7)
if not workers.is_main:
    try:
        workers.broadcast(None)
    except RuntimeError:
        seen["noticed_the_loss"] = True
print(json.dumps(seen), flush=True)
os._exit(0)
