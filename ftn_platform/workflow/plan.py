"""The jobs of a sweep, each named by its inputs so that no work is done twice."""

import logging
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from upath import UPath

from ftn_platform import storage
from ftn_platform.config import Data, Pipeline, Sweep
from ftn_platform.data import Splits, check_pool, prepare_splits
from ftn_platform.errors import UserError
from ftn_platform.networks import NETWORKS
from ftn_platform.tasks import TASKS
from ftn_platform.workflow.recipe import resolve

RESULT_FORMAT = 1

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """One phase of one pipeline: a base, or an adaptation of `base`."""

    name: str
    pipeline: Pipeline
    splits: Splits
    base: "Job | None" = None

    @property
    def steps(self) -> int:
        return (self.pipeline.adaptation if self.base else self.pipeline.base).steps

    @cached_property
    def training_key(self) -> str:
        """Names all that decides the weights. Resources, accumulation and compilation only change rounding."""
        values = self.pipeline.model_dump(mode="json")
        if self.base:
            return storage.fingerprint([self.base.training_key, *(values[k] for k in ("task", "method", "adaptation"))])
        return storage.fingerprint(
            [
                *(values[key] for key in ("seed", "network", "base")),
                TASKS.resolve(self.pipeline.task).base_inputs(),
                self.pipeline.data.model_dump(exclude={"train", "validation", "test"}),
                self.splits.train.fingerprint,
                self.pipeline.training.precision,
            ]
        )

    @cached_property
    def key(self) -> str:
        """Names all that decides the result: the weights, and how they are scored."""
        fingerprints = {name: images.fingerprint for name, images in self.splits.named().items()}
        return storage.fingerprint([self.training_key, fingerprints, self.pipeline.evaluation.model_dump()])

    @property
    def root(self) -> UPath:
        return storage.locate(str(self.pipeline.storage))

    @property
    def checkpoints(self) -> UPath:
        return self.root / "checkpoints" / self.training_key

    @property
    def folder(self) -> UPath:
        return self.root / "results" / self.key

    @property
    def done(self) -> bool:
        return (self.folder / "result.json").exists()

    def result(self) -> dict[str, Any]:
        return storage.read_document(self.folder / "result.json", RESULT_FORMAT)

    def finish(self, result: dict[str, Any]) -> None:
        """Marks the job as done, so everything else in its folder must be written first."""
        storage.write_document(self.folder / "result.json", RESULT_FORMAT, result)


@dataclass(frozen=True)
class Plan:
    name: str
    bases: list[Job]
    adaptations: list[Job]

    @property
    def jobs(self) -> list[Job]:
        return self.bases + self.adaptations

    @property
    def key(self) -> str:
        return storage.fingerprint([self.name, sorted(job.key for job in self.jobs)])


def make_plan(sweep: Sweep) -> Plan:
    """Checks every variant, and only then shards the data."""
    variants = {name: resolve(pipeline) for name, pipeline in sweep.variants.items()}
    prepared: dict[Data, Splits] = {}
    bases: dict[str, Job] = {}
    adaptations: dict[str, Job] = {}
    for name, pipeline in variants.items():
        if pipeline.data not in prepared:
            prepared[pipeline.data] = prepare_splits(pipeline.data, storage.locate(str(pipeline.storage)) / "shards")
        splits = prepared[pipeline.data]
        check_pool(splits.train, pipeline.data, NETWORKS.resolve(pipeline.network).traits.colours)
        base = Job(f"base of {name}" if bases else "base", pipeline, splits)
        job = Job(name, pipeline, splits, bases.setdefault(base.key, base))
        if (twin := adaptations.setdefault(job.key, job)) is not job:
            log.warning("Variant '%s' is the same as '%s', so it is left out.", name, twin.name)
    _check_comparable(list(adaptations.values()))
    return Plan(sweep.name, list(bases.values()), list(adaptations.values()))


def _check_comparable(jobs: list[Job]) -> None:
    protocols = {
        job.name: (
            TASKS.resolve(job.pipeline.task).protocol(),
            job.splits.validation.fingerprint,
            job.pipeline.evaluation,
        )
        for job in jobs
    }
    for name, protocol in protocols.items():
        if protocol != protocols[jobs[0].name]:
            raise UserError(
                f"Variants '{jobs[0].name}' and '{name}' differ in their task, validation images or evaluation, "
                "so their scores cannot be ranked. Run them as separate sweeps."
            )
