"""The jobs of a sweep, each named by its inputs so that no work is done twice."""

import logging
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from upath import UPath

from ftn_platform import storage
from ftn_platform.config import Choice, Data, Pipeline, Sweep
from ftn_platform.data import Splits, check_pool, first_few, fits_pool, prepare_splits
from ftn_platform.errors import UserError
from ftn_platform.evaluation import Evaluator, Point, evaluators
from ftn_platform.inference import Dial, attach
from ftn_platform.methods import METHODS
from ftn_platform.networks import NETWORKS, Pretrained
from ftn_platform.recipe import resolve
from ftn_platform.tasks import TASKS, Restoration, Task
from ftn_platform.version import plugin_versions

_ORDER_IMAGES = 4

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """One phase of one pipeline: a plain network trained at the first level, or an adaptation of `base`."""

    name: str
    pipeline: Pipeline
    """The files that it names are copies in the storage, which nobody edits."""
    splits: Splits
    training_key: str
    """A hash of all that decides the weights. It names the checkpoints and the lease."""
    key: str
    """A hash of the training key and of how the weights are scored. It names the result."""
    plugins: dict[str, str]
    """The fingerprint of each plug-in's code that is in the keys."""
    given_task: Task
    """The task with the user's own paths, which the saved model keeps."""
    base: "Job | None" = None
    specialists: "tuple[Job, ...]" = ()
    """The plain networks, one for each level, that an adaptation is compared with."""
    cohort: str = ""
    """Names the adaptations whose scores decide whether this one stops early."""

    @property
    def task(self) -> Task:
        return TASKS.resolve(self.pipeline.task)

    @property
    def steps(self) -> int:
        return (self.pipeline.adaptation if self.base else self.pipeline.base).steps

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
    def places(self) -> list[UPath]:
        """Where it reads and writes."""
        return [self.root, *(images.folder for images in self.splits.named().values())]

    def with_splits(self, splits: Any) -> Self:
        """For sending a job without the lists of its images, which are large and the same for many jobs."""
        return replace(self, splits=splits, base=self.base and self.base.with_splits(splits), specialists=())


class Plan:
    """Every variant is checked before any data is sharded. A search adds further variants as it goes."""

    def __init__(self, sweep: Sweep) -> None:
        variants = {name: resolve(pipeline) for name, pipeline in sweep.variants.items()}
        self.name, self.search = sweep.name, sweep.search
        self.root = storage.locate(str(next(iter(variants.values())).storage))
        self.bases: list[Job] = []
        """The specialists too."""
        self.adaptations: list[Job] = []
        self._splits: dict[object, Splits] = {}
        self._cohort = ""
        for name, pipeline in variants.items():
            self.add(name, pipeline)
        search = [self.search.inputs()] if self.search else []
        stopping = [job for job in self.adaptations if job.pipeline.training.early_stopping]
        if len(counts := {job.pipeline.training.validations for job in stopping}) > 1 or min(counts, default=2) < 2:
            raise UserError("Early stopping needs the same training.validations, 2 or more, for every variant.")
        if len(stopping) > 1:
            self._cohort = storage.fingerprint([sorted(job.key for job in stopping), [*counts], *search])
            self.adaptations = list(map(self._in_cohort, self.adaptations))
        self.key = storage.fingerprint([self.name, sorted(job.key for job in self.jobs), *search])

    @property
    def jobs(self) -> list[Job]:
        return self.bases + self.adaptations

    def add(self, name: str, given: Pipeline) -> list[Job]:
        """Adds a resolved variant, and returns the jobs that the plan did not have before."""
        task, before = TASKS.resolve(given.task), len(self.bases)
        if (data := (given.data.model_copy(update={"batch": 1, "pool": 1}), task.folders)) not in self._splits:
            self._splits[data] = splits_of(given)
        pipeline, splits = _for_workers(given, self.root), self._splits[data]
        _check_fit(pipeline, splits)
        base = self._add_base(_job("base", pipeline, splits, task), name)
        specialists = tuple(
            self._add_base(_job(f"specialist {level:g}", own, splits, task), name)
            for level, own in _specialists(pipeline).items()
        )
        job = self._in_cohort(replace(_job(name, pipeline, splits, task, base), specialists=specialists))
        if twin := next((other for other in self.adaptations if other.key == job.key), None):
            log.warning("Variant '%s' is the same as '%s', so it is left out.", name, twin.name)
            return []
        _check_comparable(self.adaptations[0] if self.adaptations else job, job)
        self.adaptations.append(job)
        return [*self.bases[before:], job]

    def _add_base(self, job: Job, variant: str) -> Job:
        if known := next((other for other in self.bases if other.key == job.key), None):
            return known
        is_taken = any(other.name == job.name for other in self.bases)
        self.bases.append(replace(job, name=f"{job.name} of {variant}") if is_taken else job)
        return self.bases[-1]

    def _in_cohort(self, job: Job) -> Job:
        """The cohort is part of the key, so a job that was stopped here is not taken for done in another sweep."""
        if not (self._cohort and job.pipeline.training.early_stopping):
            return job
        return replace(job, cohort=self._cohort, key=_key(job.training_key, job.pipeline, job.splits, self._cohort))


def splits_of(pipeline: Pipeline) -> Splits:
    """The images of a resolved pipeline, sharded in its storage."""
    task, shards = TASKS.resolve(pipeline.task), storage.locate(str(pipeline.storage)) / "shards"
    return prepare_splits(pipeline.data, shards, task.folders, task.enlargement)


def plugins_of(pipeline: Pipeline, adapting: bool) -> dict[str, str]:
    method = [METHODS.resolve(pipeline.method)] if adapting else []
    return plugin_versions([TASKS.resolve(pipeline.task), NETWORKS.resolve(pipeline.network), *method])


def _job(name: str, pipeline: Pipeline, splits: Splits, given_task: Task, base: Job | None = None) -> Job:
    """Resources, accumulation and compilation change only rounding, so they are in no key."""
    values, task = pipeline.model_dump(mode="json"), TASKS.resolve(pipeline.task)
    plugins = plugins_of(pipeline, adapting=base is not None)
    code = [plugins] if plugins else []
    if base:
        method = METHODS.resolve(pipeline.method).inputs()
        training_key = storage.fingerprint([base.training_key, task.inputs(), method, values["adaptation"], *code])
    else:
        network = NETWORKS.resolve(pipeline.network)

        def key_for(pool: int | None) -> str:
            data = pipeline.data.model_dump(exclude={"train", "validation", "test"}) | {"pool": pool}
            inputs = [splits.train.fingerprint, task.base_inputs(), data, pipeline.training.precision, pipeline.seed]
            return storage.fingerprint([*inputs, network.inputs(), values["base"], *code])

        training_key = key_for(pipeline.data.pool)
        # Release 0.1.0 put the pool's size into every key. Work that it stored stays under that key.
        stored = storage.locate(str(pipeline.storage)) / "checkpoints" / training_key
        if not storage.retrying(stored, stored.exists):
            training_key = key_for(_pool_in_key(pipeline.data, splits, network.traits.colours))
    return Job(name, pipeline, splits, training_key, _key(training_key, pipeline, splits), plugins, given_task, base)


def _pool_in_key(data: Data, splits: Splits, channels: int) -> int | None:
    """All pools that hold the whole set give the same batches, so one value stands for them."""
    if not fits_pool(splits.train, data, channels):
        return data.pool
    default = Data.model_fields["pool"].default
    return default if fits_pool(splits.train, data.model_copy(update={"pool": default}), channels) else None


def _key(training_key: str, pipeline: Pipeline, splits: Splits, *cohort: str) -> str:
    fingerprints = {name: images.fingerprint for name, images in splits.named().items()}
    scoring = [TASKS.resolve(pipeline.task).protocol() | {"levels": None}, pipeline.evaluation.model_dump()]
    if 0 in (task := TASKS.resolve(pipeline.task)).levels and isinstance(task, Restoration):
        scoring.append({"score": "leaves out a level with no degradation"})
    return storage.fingerprint([training_key, fingerprints, scoring, *cohort])


def _for_workers(pipeline: Pipeline, root: UPath) -> Pipeline:
    """With its files copied to the storage, and no credentials in the addresses of images, which are sharded."""
    if isinstance(network := NETWORKS.resolve(pipeline.network), Pretrained):
        network = network.stored(root / "pretrained")
    method = METHODS.resolve(pipeline.method).stored(root / "pretrained")
    choices = {"network": network, "method": method, "task": TASKS.resolve(pipeline.task).stored(root / "files")}
    addresses = pipeline.data.model_dump(include={"train", "validation", "test"}, exclude_none=True)
    data = pipeline.data.model_copy(update={key: storage.redact(address) for key, address in addresses.items()})
    update = {section: Choice(**choice.model_dump(mode="json")) for section, choice in choices.items()}
    return pipeline.model_copy(update={"data": data, **update})


def _specialists(pipeline: Pipeline) -> dict[float, Pipeline]:
    """For each level, the base's recipe with that level first."""
    if not pipeline.specialists.steps:
        return {}
    task = TASKS.resolve(pipeline.task)
    first, second = task.levels
    phase = pipeline.base.model_copy(update={"steps": pipeline.specialists.steps})
    pipelines = {}
    for level in task.evaluation_levels(pipeline.evaluation.levels):
        own = pipeline.task.model_copy(update={"levels": [level, second if level == first else first]})
        pipelines[level] = pipeline.model_copy(update={"task": own, "base": phase})
    return pipelines


def _check_fit(pipeline: Pipeline, splits: Splits) -> None:
    """Finds now what would otherwise stop a job after its base has trained."""
    architecture = NETWORKS.resolve(pipeline.network)
    check_pool(splits.train, pipeline.data, architecture.traits.colours)
    evaluator = evaluators(pipeline, splits, architecture.traits, torch.device("cpu"))["validation"]
    with torch.random.fork_rng([]):
        dial = attach(architecture.build(), METHODS.resolve(pipeline.method))
    if not pipeline.adaptation.steps and evaluator.task.input_follows_level:
        _check_order(dial, replace(evaluator, images=first_few(evaluator.images, _ORDER_IMAGES), extra=()))


def _check_order(dial: Dial, evaluator: Evaluator) -> None:
    """Warns if the second of two checkpoints suits the first level more than it does the second."""
    first, second = levels = evaluator.task.levels
    points = [Point(level, alpha) for level in levels for alpha in (0, 1)]
    scores = evaluator.measure({alpha: dial.at(alpha) for alpha in (0, 1)}, points)
    leads = [scores[Point(level, 1)]["score"] - scores[Point(level, 0)]["score"] for level in levels]
    if leads[0] > leads[1]:
        log.warning(
            f"The levels seem to be in the wrong order. Against network.checkpoint, method.checkpoint scores "
            f"{leads[0]:+.2f} at level {first:g} and {leads[1]:+.2f} at {second:g}. Swap the two checkpoints, "
            f"or set task.levels=[{second:g},{first:g}]."
        )


def _check_comparable(first: Job, other: Job) -> None:
    def protocol(job: Job) -> object:
        return job.task.protocol(), job.splits.validation.fingerprint, job.pipeline.data.test, job.pipeline.evaluation

    if protocol(first) != protocol(other):
        raise UserError(
            f"Variants '{first.name}' and '{other.name}' differ in their task, evaluation, or validation or test "
            "images, so their scores cannot be ranked. Run them as separate sweeps."
        )
