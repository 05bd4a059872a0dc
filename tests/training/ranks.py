"""Run under torchrun: trains both phases, and saves what this rank saw and ended with."""

import sys

import torch

import ftn_platform as ftn
from ftn_platform import storage
from ftn_platform.config import load_pipeline, parse_overrides
from ftn_platform.data import shard_once
from ftn_platform.recipe import resolve
from ftn_platform.tasks import Denoise
from ftn_platform.training import Workers, train
from ftn_platform.training.learner import Learner

pipeline = resolve(load_pipeline("quickstart", parse_overrides(sys.argv[1:])))
images = shard_once(pipeline.data.train, storage.locate("cache"))
workers = Workers(0)
patches, rates, step = [], [], Learner.step


def watched_step(self, index, degraded, clean, alpha, level):
    losses = step(self, index, degraded, clean, alpha, level)
    patches.append(clean)
    rates.append(self._optimiser.param_groups[0]["lr"])
    return losses


Learner.step = watched_step
torch.manual_seed(workers.rank)  # The ranks start apart, so only synchronising can bring them together.
network = ftn.build_network("adafm-net", channels=8, blocks=1, skip=True)
train(network, Denoise(), images, pipeline, workers)
dial = ftn.attach(network, ftn.FTN())
train(dial, Denoise(), images, pipeline, workers)
shards = len({entry.shard for entry in images.entries})
result = {"weights": dial.state_dict(), "patches": torch.stack(patches), "rates": rates, "shards": shards}
torch.save(result, f"rank-{workers.rank}-of-{workers.count}.pt")
workers.disband()
