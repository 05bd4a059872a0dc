"""Typed settings, and the YAML files and overrides they come from."""

from ftn_platform.config.loading import Sweep, flatten, load_pipeline, load_sweep, override, parse_overrides
from ftn_platform.config.pipeline import Data, Evaluation, Pair, Phase, Pipeline, Resources, Training
from ftn_platform.config.settings import Choice, Named, Registry, Settings, Size, validate

__all__ = [
    "Choice",
    "Data",
    "Evaluation",
    "Named",
    "Pair",
    "Phase",
    "Pipeline",
    "Registry",
    "Resources",
    "Settings",
    "Size",
    "Sweep",
    "Training",
    "flatten",
    "load_pipeline",
    "load_sweep",
    "override",
    "parse_overrides",
    "validate",
]
