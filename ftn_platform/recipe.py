"""Checking a pipeline, and filling in the defaults that depend on its task, network and method."""

from ftn_platform import storage
from ftn_platform.config import Choice, Pipeline
from ftn_platform.data import check_source
from ftn_platform.errors import UserError
from ftn_platform.methods import DNI, METHODS
from ftn_platform.metrics import check_metrics
from ftn_platform.networks import NETWORKS, ExportMetadata, Pretrained, Traits
from ftn_platform.tasks import TASKS, Denoise, Interpolation, Task

# A network that was trained to convergence loses quality when it is adapted at a method's full learning rate.
_PRETRAINED_RATE_FACTOR = 0.1
_FINE_TUNING_RATE = 1e-4


def resolve(pipeline: Pipeline, traits: Traits | None = None) -> Pipeline:
    """`pipeline` with every default spelt out. It reads no data, so a mistake is reported at once.

    Pass `traits` to use the caller's own network in place of the pipeline's.
    """
    task = TASKS.resolve(pipeline.task)
    network = NETWORKS.resolve(pipeline.network)
    method = METHODS.resolve(pipeline.method)
    data, base, adaptation = pipeline.data, pipeline.base, pipeline.adaptation

    second = method.checkpoint if isinstance(method, DNI) else None
    if second and not (traits or isinstance(network, Pretrained)):
        raise UserError("method.checkpoint is one end of a dial. Give the other as network.checkpoint.")
    if not (adaptation.steps or second or traits):
        raise UserError("adaptation.steps is 0, so the dial would change nothing. Raise it, or set method.checkpoint.")
    exported = ExportMetadata()
    if isinstance(network, Pretrained):
        exported = network.metadata
        if task.input_follows_level and not task.folders and "levels" not in (pipeline.task.model_extra or {}):
            task = _with_default_levels(task, pipeline, exported, second)

    # A pretrained network fixes the upscaling factor, so the task and the patch size are adjusted to it.
    if pretrained := bool(traits) or isinstance(network, Pretrained):
        traits = traits or network.traits
        task = task.enlarging(traits.scale)
        data = data.model_copy(update={"patch": data.patch + -data.patch % (traits.scale * traits.padding)})
        steps = base.steps if "steps" in base.model_fields_set else 0
        # A rate that no job uses must not change the jobs' keys.
        rate = base.learning_rate if steps or pipeline.specialists.steps else None
        base = base.model_copy(update={"steps": steps, "learning_rate": rate or _FINE_TUNING_RATE})
    elif not base.steps:
        raise UserError("base.steps is 0, so the base would stay random. Raise it, or set network.checkpoint.")

    workers, passes = pipeline.resources.workers, pipeline.training.accumulation
    if data.batch % (workers * passes):
        raise UserError(
            f"data.batch is {data.batch}, which does not divide among resources.workers={workers} "
            f"and training.accumulation={passes}. Make it a multiple of {workers * passes}."
        )
    for key in ("train", "validation", "test"):
        try:
            if location := getattr(data, key):
                check_source(location)
        except UserError as error:
            raise UserError(f"data.{key}: {error}") from None

    traits = traits or network.traits
    if data.patch % (unit := task.enlargement * traits.padding):
        raise UserError(f"data.patch is {data.patch}. For this task and network, make it a multiple of {unit}.")
    if pipeline.training.compile:
        from ftn_platform.training import has_compiler  # Other mistakes need not wait for Accelerate.

        if not has_compiler():
            raise UserError("training.compile needs a C++ compiler. Install g++, or set training.compile=false.")
    check_metrics(pipeline.evaluation.metrics)
    task = task.prepared(traits)
    # The methods' rates were chosen on this package's own networks.
    is_foreign = pretrained and (exported.network or {}).get("name") not in NETWORKS.entries

    return pipeline.model_copy(
        update={
            "storage": str(storage.locate(pipeline.storage or storage.home())),
            "task": Choice(**task.model_dump(mode="json")),
            "network": Choice(**network.model_dump(mode="json")),
            "method": Choice(**method.model_dump(mode="json")),
            "data": data,
            "base": base.model_copy(update={"learning_rate": base.learning_rate or network.learning_rate}),
            "adaptation": adaptation.model_copy(
                update={
                    "learning_rate": adaptation.learning_rate
                    or method.learning_rate * (_PRETRAINED_RATE_FACTOR if is_foreign else 1),
                    "schedule": adaptation.schedule or task.schedule,
                }
            ),
        }
    )


def _with_default_levels(task: Task, pipeline: Pipeline, first: ExportMetadata, second: str | None) -> Task:
    """The task for checkpoints whose levels were not given. ftn's own exports say which level they serve."""
    if second:
        other = Pretrained(checkpoint=second).metadata
        known, levels = first.task == other.task, (first.level, other.level)
    else:
        known, levels = True, (first.level, first.levels and first.levels[1])
    if known and first.task == task.name and None not in levels and levels[0] != levels[1]:
        return TASKS.resolve(task.model_dump() | {"levels": levels})
    # Denoising is the default task, so it is no sign that these are denoisers.
    if second and task == Denoise() and not pipeline.adaptation.steps:
        return Interpolation()
    hint = f" It was made for task.name={first.task}, at level {first.level:g}." if first.level is not None else ""
    if hint and first.task != task.name:
        hint += f" This pipeline's task is {task.name}, so set task.name too."
    raise UserError(f"Set task.levels=[FIRST,SECOND], where FIRST is the level that the checkpoint serves.{hint}")
