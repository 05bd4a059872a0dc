"""Reading pipelines and sweeps from YAML, with KEY=VALUE overrides."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveInt

from ftn_platform.config.parsing import MAX_BYTES, MAX_DEPTH, parse_argument, parse_yaml
from ftn_platform.config.pipeline import Pipeline
from ftn_platform.config.search import Parameters, Range, Search, random_samples, variant_name
from ftn_platform.config.settings import Settings, validate
from ftn_platform.errors import UserError, unknown

MAX_VARIANTS = 1000

# These keys are tuned for training from scratch, so they are dropped when a checkpoint is chosen.
_FROM_SCRATCH = ("base.steps", "base.learning_rate")
_FROM_THE_BASE = ("adaptation.steps", "adaptation.learning_rate")

# The default names are set explicitly, so that `override` notices when a later layer changes one.
_DEFAULT_CHOICES = {f"{key}.name": Pipeline.model_fields[key].default.name for key in ("task", "network", "method")}

# A wheel holds the shipped folders in this package; a checkout has them at its top.
_HERE = Path(__file__).parent
_SHIPPED = _HERE if (_HERE / "pipelines").is_dir() else _HERE.parent.parent


class SweepFile(Settings):
    pipeline: str
    """A shipped pipeline's name, or a path from the sweep's folder."""
    set: dict[str, Any] = Field({})
    """Overrides for every variant."""
    variants: dict[str, dict[str, Any] | None] = Field({})
    """Each variant's name and overrides."""
    search: dict[str, Any] = Field({})
    """Keys with a list of values, which are tried in every combination, or with a `Range` to sample from."""
    samples: PositiveInt | None = None
    """How often the ranges are sampled, for each variant and combination."""
    sampler: Literal["random", "optuna"] = "random"


@dataclass(frozen=True)
class Sweep:
    name: str
    variants: dict[str, Pipeline]
    search: Search | None = None
    """Set if Optuna adds variants to these as their scores come."""


def load_pipeline(source: str, overrides: Mapping[str, Any]) -> Pipeline:
    """The pipeline in a YAML file, or the shipped one of that name."""
    path = _find(source, "pipeline", Path())
    return validate(Pipeline, override(_DEFAULT_CHOICES, {"name": path.stem}, _read(path), overrides))


def load_sweep(source: str, overrides: Mapping[str, Any]) -> Sweep:
    """The sweep in a YAML file, or the shipped one of that name. `overrides` win over all it says."""
    path = _find(source, "sweep", Path())
    content = _read(path)
    if "pipeline" not in content and content.keys() & Pipeline.model_fields.keys():
        raise UserError(f"{path} is a pipeline. Run it with `ftn train`, or name it in a sweep's `pipeline`.")
    file = validate(SweepFile, content)
    recipe = _read(_find(file.pipeline, "pipeline", path.parent, skip=path))
    grid, ranges = _split_search(file)
    templates = {
        name: override(_DEFAULT_CHOICES, recipe, {"name": path.stem}, file.set, changes, overrides)
        for name, changes in _expand(file, grid).items()
    }
    ranges = {key: own for key, own in ranges.items() if key not in overrides}
    samples = file.samples if ranges and file.samples else 1
    # Optuna starts from random samples. Their number, a third of all, is also how many trials run at once.
    first = random_samples(ranges, min(max(samples // 3, 2), samples) if file.sampler == "optuna" else samples)
    variants = {
        variant_name(name, parameters) or path.stem: sampled(template, parameters)
        for name, template in templates.items()
        for parameters in first
    }
    if len({(pipeline.name, pipeline.storage) for pipeline in variants.values()}) > 1:
        raise UserError("A sweep has one `name` and one `storage`. Move them from the variants to `set`.")
    search = Search(ranges, samples, templates, first) if file.sampler == "optuna" and ranges else None
    return Sweep(next(iter(variants.values())).name, variants, search)


def sampled(template: Mapping[str, Any], parameters: Parameters) -> Pipeline:
    return validate(Pipeline, override(template, parameters))


def parse_overrides(arguments: Iterable[str]) -> dict[str, Any]:
    """KEY=VALUE arguments as a mapping. Each value is YAML."""
    overrides = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not (key and equals):
            raise UserError(f"'{argument}' is not an override. Write KEY=VALUE, as in base.steps=1000.")
        overrides[key] = parse_argument(key, text)
    return overrides


def override(values: Mapping[str, Any], *layers: Mapping[str, Any]) -> dict[str, Any]:
    """`values`, updated by each layer in turn. A layer may nest its keys or join them with dots.

    A layer that changes a section's `name` drops that section's earlier options, which were the old
    choice's. `network.checkpoint` chooses the network `pretrained`, and the change to that
    network also drops the earlier `base.steps` and `base.learning_rate`. Likewise `method.checkpoint`
    chooses `dni`, and drops those two keys of `adaptation`.
    """
    flat = flatten(values)
    for layer in map(flatten, layers):
        if layer.get("network.checkpoint"):
            layer["network.name"] = "pretrained"
        elif "network.checkpoint" in layer:
            del layer["network.checkpoint"]
        if layer.get("network.name") == "pretrained" != flat.get("network.name"):
            flat = {old: kept for old, kept in flat.items() if old not in _FROM_SCRATCH}
        if layer.get("method.checkpoint") and not flat.get("method.checkpoint"):
            layer.setdefault("method.name", "dni")
            flat = {old: kept for old, kept in flat.items() if old not in _FROM_THE_BASE}
        for key, value in layer.items():
            if key.endswith(".name") and flat.get(key, value) != value:
                flat = {old: kept for old, kept in flat.items() if not old.startswith(key.removesuffix("name"))}
        flat |= layer
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        *sections, leaf = key.split(".")
        if value is None and not sections and leaf != "storage":
            continue  # A section whose lines are all commented out.
        target = nested
        for depth, section in enumerate(sections, 1):
            target = target.setdefault(section, {})
            if not isinstance(target, dict):
                raise UserError(f"{'.'.join(sections[:depth])} is set to a value, so {key} cannot be set.")
        target[leaf] = value
    return nested


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested `values` under dotted keys."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        key = f"{prefix}{name}"
        if key.count(".") >= MAX_DEPTH:
            raise UserError(f"{key[:40]}… nests deeper than the limit of {MAX_DEPTH} levels. Check the key.")
        inner = flatten(value, f"{key}.") if isinstance(value, Mapping) else {key: value}
        if twice := flat.keys() & inner.keys():
            raise UserError(f"{min(twice)} is set twice. Remove one.")
        flat |= inner
    return flat


def _split_search(file: SweepFile) -> tuple[dict[str, list[Any]], dict[str, Range]]:
    grid, bounds = flatten(file.search), defaultdict[str, dict[str, Any]](dict)
    for path in list(grid):
        key, _, distribution = path.rpartition(".")
        if distribution.replace("_", "") in Range.model_fields:
            bounds[key][distribution] = grid.pop(path)
    ranges = {key: validate(Range, own, f"search.{key}") for key, own in bounds.items()}
    for key, values in grid.items():
        if not (values and isinstance(values, list)):
            raise UserError(
                f"search.{key} needs a list such as [1, 4], or a range such as {{loguniform: [1e-4, 1e-2]}}."
            )
    if ranges and not file.samples:
        raise UserError("The sweep searches a range, so say how often to sample it, as in `samples: 12`.")
    if not ranges and (file.samples or file.sampler != "random"):
        raise UserError("`samples` and `sampler` need a range in `search`, such as {loguniform: [1e-4, 1e-2]}.")
    return grid, ranges


def _expand(file: SweepFile, grid: Mapping[str, list[Any]]) -> dict[str, dict[str, Any]]:
    if not file.variants and not file.search:
        raise UserError("The sweep has nothing to compare. Give it `variants` or `search`.")
    count = max(len(file.variants), 1) * math.prod(map(len, grid.values())) * (file.samples or 1)
    if count > MAX_VARIANTS:
        raise UserError(f"The sweep has {count} variants, and the limit is {MAX_VARIANTS}. Search less.")
    return {
        variant_name(name, point): flatten(changes or {}) | point
        for name, changes in (file.variants or {"": {}}).items()
        for point in (dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values()))
    }


def _find(source: str, kind: str, folder: Path, skip: Path | None = None) -> Path:
    path = folder / Path(source).expanduser()
    if path.is_file() and path != skip:
        return path
    local = Path(f"{kind}s").glob("*.yaml")
    named = {file.stem: file for file in [*(_SHIPPED / f"{kind}s").glob("*.yaml"), *local]}
    if source.removesuffix(".yaml") in named:
        return named[source.removesuffix(".yaml")]
    if path.suffix or len(Path(source).parts) > 1:
        raise UserError(f"There is no {kind} file {path}. Give a YAML file or one of: {', '.join(sorted(named))}.")
    if kind == "sweep" and (_SHIPPED / "pipelines" / f"{source}.yaml").is_file():
        raise UserError(f"{source} is a pipeline. Run it with `ftn train`, or name it in a sweep's `pipeline`.")
    raise unknown(kind, source, named)


def _read(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        content = parse_yaml(file.read(MAX_BYTES + 1), str(path))
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold `key: value` lines.")
    return content
