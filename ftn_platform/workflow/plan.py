"""The jobs of a sweep, each named by its inputs so that no work is done twice."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from upath import UPath

from ftn_platform import storage
from ftn_platform.config import Choice, Pipeline, Sweep
from ftn_platform.data import Splits, check_pool, prepare_splits
from ftn_platform.errors import UserError
from ftn_platform.inference import attach
from ftn_platform.methods import METHODS
from ftn_platform.networks import NETWORKS, Pretrained
from ftn_platform.recipe import resolve
from ftn_platform.tasks import TASKS, Task
from ftn_platform.workflow.phases import benches

RESULT_FORMAT = 1

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """One phase of one pipeline: a plain network trained at the first level, or an adaptation of `base`."""

    name: str
    pipeline: Pipeline
    splits: Splits
    base: "Job | None" = None
    specialists: "tuple[Job, ...]" = ()
    """The plain networks, one for each level, that an adaptation is compared with."""
    race: str = ""
    """Names the adaptations that stop early when they fall behind each other, if this is one."""

    @property
    def task(self) -> Task:
        return TASKS.resolve(self.pipeline.task)

    @property
    def steps(self) -> int:
        return (self.pipeline.adaptation if self.base else self.pipeline.base).steps

    @cached_property
    def training_key(self) -> str:
        """Names all that decides the weights. Resources, accumulation and compilation only change rounding."""
        values = self.pipeline.model_dump(mode="json")
        if self.base:
            method = {key: value for key, value in values["method"].items() if value is not None}
            inputs = [self.base.training_key, self.task.inputs(), method, values["adaptation"]]
        else:
            data = self.pipeline.data.model_dump(exclude={"train", "validation", "test"})
            inputs = [self.splits.train.fingerprint, self.task.base_inputs(), data, self.pipeline.training.precision]
            inputs += [values["seed"], NETWORKS.resolve(self.pipeline.network).inputs(), values["base"]]
        return storage.fingerprint(inputs)

    @cached_property
    def key(self) -> str:
        """Names all that decides the result: the weights, and how they are scored."""
        fingerprints = {name: images.fingerprint for name, images in self.splits.named().items()}
        scoring = [self.task.protocol() | {"levels": None}, self.pipeline.evaluation.model_dump()]
        return storage.fingerprint([self.training_key, fingerprints, scoring, *filter(None, [self.race])])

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
    """The bases, and then the specialists."""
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
    prepared: dict[object, Splits] = {}
    plain: dict[str, Job] = {}
    adaptations: dict[str, Job] = {}

    def once(job: Job, variant: str) -> Job:
        taken = any(other.name == job.name for other in plain.values())
        return plain.setdefault(job.key, replace(job, name=f"{job.name} of {variant}") if taken else job)

    for name, given in variants.items():
        if (data := (given.data, TASKS.resolve(given.task).folders)) not in prepared:
            prepared[data] = splits_of(given)
        pipeline, splits = _for_workers(given), prepared[data]
        _check_fit(pipeline, splits)
        base = once(Job("base", pipeline, splits), name)
        specialists = [Job(f"specialist {level:g}", own, splits) for level, own in _specialists(pipeline).items()]
        job = Job(name, pipeline, splits, base, tuple(once(specialist, name) for specialist in specialists))
        if (twin := adaptations.setdefault(job.key, job)) is not job:
            log.warning("Variant '%s' is the same as '%s', so it is left out.", name, twin.name)
    _check_comparable(list(adaptations.values()))
    return Plan(sweep.name, list(plain.values()), _with_race(list(adaptations.values())))


def _with_race(jobs: list[Job]) -> list[Job]:
    """A job that lost to these rivals must not pass for done among others, so they are part of its key."""
    racing = [job for job in jobs if job.pipeline.training.early_stopping]
    if len(counts := {job.pipeline.training.validations for job in racing}) > 1 or min(counts, default=2) < 2:
        raise UserError("Early stopping needs the same training.validations, 2 or more, for every variant.")
    race = storage.fingerprint([sorted(job.key for job in racing), [*counts]]) if len(racing) > 1 else ""
    return [replace(job, race=race) if job.pipeline.training.early_stopping else job for job in jobs]


def splits_of(pipeline: Pipeline) -> Splits:
    """The images of a resolved pipeline, sharded in its storage."""
    task, shards = TASKS.resolve(pipeline.task), storage.locate(str(pipeline.storage)) / "shards"
    return prepare_splits(pipeline.data, shards, task.folders, task.enlargement)


def _for_workers(pipeline: Pipeline) -> Pipeline:
    """With a checkpoint copied to the storage, and no credentials in the addresses of images, which are sharded."""
    if isinstance(network := NETWORKS.resolve(pipeline.network), Pretrained):
        network = network.stored(storage.locate(str(pipeline.storage)) / "pretrained")
    addresses = pipeline.data.model_dump(include={"train", "validation", "test"}, exclude_none=True)
    data = pipeline.data.model_copy(update={key: storage.redact(address) for key, address in addresses.items()})
    return pipeline.model_copy(update={"data": data, "network": Choice(**network.model_dump(mode="json"))})


def _specialists(pipeline: Pipeline) -> dict[float, Pipeline]:
    """For each level, the base's recipe with that level first."""
    if not pipeline.specialists.steps:
        return {}
    task = TASKS.resolve(pipeline.task)
    first, second = task.levels
    phase = pipeline.base.model_copy(update={"steps": pipeline.specialists.steps})
    pipelines = {}
    for level in task.stops(pipeline.evaluation.levels):
        own = pipeline.task.model_copy(update={"levels": [level, second if level == first else first]})
        pipelines[level] = pipeline.model_copy(update={"task": own, "base": phase})
    return pipelines


def _check_fit(pipeline: Pipeline, splits: Splits) -> None:
    """Finds now what would otherwise stop a job after its base has trained."""
    architecture = NETWORKS.resolve(pipeline.network)
    check_pool(splits.train, pipeline.data, architecture.traits.colours)
    benches(pipeline, splits, architecture.traits, torch.device("cpu"))
    attach(architecture.build(), METHODS.resolve(pipeline.method))


def _check_comparable(jobs: list[Job]) -> None:
    first, *others = (
        (job.task.protocol(), job.splits.validation.fingerprint, job.pipeline.data.test, job.pipeline.evaluation)
        for job in jobs
    )
    for job, protocol in zip(jobs[1:], others, strict=True):
        if protocol != first:
            raise UserError(
                f"Variants '{jobs[0].name}' and '{job.name}' differ in their task, evaluation, or validation or test "
                "images, so their scores cannot be ranked. Run them as separate sweeps."
            )
