"""Making a sweep mean the same in a pod as it does here."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ftn_platform import storage
from ftn_platform.cluster.sizing import with_defaults
from ftn_platform.cluster.yaml_writer import to_yaml
from ftn_platform.config import Pipeline, Sweep, flatten, override, variant_name
from ftn_platform.data.downloads import PUBLISHED
from ftn_platform.data.sources import SAMPLES
from ftn_platform.errors import UserError
from ftn_platform.model_sources import fetch_checkpoints
from ftn_platform.recipe import resolve

_IMAGES = ("data.train", "data.validation", "data.test")
_FILES = ("task.styles", "network.checkpoint", "method.checkpoint")


def portable(sweep: Sweep) -> Sweep:
    """`sweep`, checked, with every default spelt out. Its images are not opened: only the cluster need reach them."""
    for pipeline in sweep.variants.values():
        _check_addresses(pipeline)
    sweep = fetch_checkpoints(sweep)  # The cluster's registry may be another, and an alias may move before a retry.
    variants = {name: _resolved(pipeline) for name, pipeline in sweep.variants.items()}
    if not (search := sweep.search):
        return Sweep(sweep.name, variants)
    # Other defaults may depend on the values that Optuna is yet to choose.
    templates = {
        name: override(template, {"resources": variants[variant_name(name, search.first[0])].resources.model_dump()})
        for name, template in search.templates.items()
    }
    return Sweep(sweep.name, variants, replace(search, templates=templates))


def as_files(sweep: Sweep) -> tuple[str, str]:
    """The texts of a `pipeline.yaml` with the sections that all variants share, and of a sweep file beside it."""
    file: dict[str, Any] = {"pipeline": "pipeline.yaml", "set": {"name": sweep.name}}
    if search := sweep.search:
        ranges = {key: own.model_dump(mode="json", exclude_none=True) for key, own in search.ranges.items()}
        file |= {"variants": search.templates, "search": ranges, "samples": search.samples, "sampler": "optuna"}
        return to_yaml({}), to_yaml(file)
    variants = {name: pipeline.model_dump(mode="json") for name, pipeline in sweep.variants.items()}
    first, *others = variants.values()
    shared = {key: value for key, value in first.items() if all(other[key] == value for other in others)}
    for choice, phase in (("network", "base"), ("method", "adaptation")):
        if choice not in shared and any(values[choice].get("checkpoint") for values in variants.values()):
            shared.pop(phase, None)  # A variant's checkpoint would drop the shared steps.
    own = {name: {key: values[key] for key in values if key not in shared} for name, values in variants.items()}
    return to_yaml(shared), to_yaml(file | {"variants": own})


def _resolved(pipeline: Pipeline) -> Pipeline:
    # What depends on the machine is left to the pod, which checks the pipeline again.
    stand_ins = {"train": "sample:train", "validation": None, "test": None}
    data, training = pipeline.data.model_copy(update=stand_ins), pipeline.training.model_copy(update={"compile": None})
    resolved = resolve(pipeline.model_copy(update={"data": data, "training": training}))
    data = resolved.data.model_copy(update=pipeline.data.model_dump(include=set(stand_ins)))
    resources = with_defaults(pipeline.resources)
    return resolved.model_copy(update={"data": data, "training": pipeline.training, "resources": resources})


def _check_addresses(pipeline: Pipeline) -> None:
    root = pipeline.storage or ""
    if not _is_url(root) or root.lower().startswith(("http:", "https:")):
        raise UserError("Pods share no disk, so `storage` must be a bucket. Add storage=s3://BUCKET/FOLDER.")
    for key, address in _addresses(flatten(pipeline.model_dump(mode="json"))):
        if storage.redact(address) != address:
            raise UserError(
                f"{key} holds credentials, which the manifest would show. "
                f"Copy {storage.redact(address)} to your bucket, and give its address there."
            )
        place = address.partition("::")[0]
        is_name = (place in SAMPLES or place in PUBLISHED) if key in _IMAGES else place.startswith("sample:")
        is_name |= key.endswith(".checkpoint") and address.startswith("models:")
        if not _is_url(address) and (not is_name or Path(place).exists()):
            images = key in _IMAGES
            target = shlex.quote(f"{root.rstrip('/')}/{'data' if images else 'files'}/{Path(place).name}")
            upload = f"{'ftn shards' if images else 'aws s3 cp'} {shlex.quote(address)} {target}"
            raise UserError(
                f"{key} names {address}, a path that the pods do not have. Upload it with\n  {upload}\n"
                f"and give {target} in its place."
            )


def _addresses(values: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for key in ("storage", *_IMAGES, *_FILES):
        given = values.get(key)
        yield from ((key, each) for each in (given if isinstance(given, list) else [given]) if isinstance(each, str))


def _is_url(address: str) -> bool:
    return re.match(r"(?!file:|local:|memory:)\w+://", address, re.IGNORECASE) is not None
