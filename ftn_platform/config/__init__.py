"""Typed settings, and the YAML files and overrides they come from."""

from ftn_platform.config.loading import Sweep, flatten, load_pipeline, load_sweep, override, parse_overrides, sampled
from ftn_platform.config.pipeline import Data, Evaluation, Pair, Phase, Pipeline, Resources, Training, check_model_name
from ftn_platform.config.search import Parameters, Search, variant_name
from ftn_platform.config.settings import Choice, Named, Registry, Settings, Size, validate

__all__ = [
    "Choice",
    "Data",
    "Evaluation",
    "Named",
    "Pair",
    "Parameters",
    "Phase",
    "Pipeline",
    "Registry",
    "Resources",
    "Search",
    "Settings",
    "Size",
    "Sweep",
    "Training",
    "check_model_name",
    "flatten",
    "load_pipeline",
    "load_sweep",
    "override",
    "parse_overrides",
    "sampled",
    "validate",
    "variant_name",
]
