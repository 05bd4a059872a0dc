"""Saved models as versions in the MLflow registry."""

import json
import warnings
from collections.abc import Mapping
from importlib.metadata import entry_points, version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow.pyfunc
import numpy as np
from mlflow import MlflowClient
from mlflow.models import Model, ModelSignature
from mlflow.types import ParamSchema, ParamSpec, Schema, TensorSpec
from upath import UPath

from ftn_platform.tracking.failures import ignoring
from ftn_platform.version import PACKAGE

# What loading and calling a model imports. A version carries this package's code itself.
_REQUIREMENTS = (
    "filelock",
    "mlflow",
    "numpy",
    "pillow",
    "pydantic",
    "pyvips",
    "pyvips-binary",
    "ruamel.yaml",
    "safetensors",
    "spandrel",
    "tenacity",
    "torch",
    "universal-pathlib",
)
_IMAGES = Schema([TensorSpec(np.dtype(np.float32), (-1, -1, -1, -1))])
# pyfunc drops a parameter that has no default, so NaN stands for "not given".
_SIGNATURE = ModelSignature(
    _IMAGES, _IMAGES, ParamSchema([ParamSpec(name, "double", float("nan")) for name in ("alpha", "level")])
)


def register(
    client: MlflowClient,
    name: str,
    run: str,
    key: str,
    folder: UPath,
    description: str,
    tags: Mapping[str, str],
) -> str:
    """The address of the version of `name` with this `key`, made from `folder` if there is none yet."""
    with ignoring("RESOURCE_ALREADY_EXISTS"):
        client.create_registered_model(name)
    if not _numbers(client, name, key):
        source = _upload(client, run, folder)
        client.create_model_version(name, source, run, {**tags, "ftn.key": key}, description=description)
    # Another machine, or a request that was repeated after its answer got lost, may have made one too.
    first, *twins = _numbers(client, name, key)
    for twin in twins:
        with ignoring("RESOURCE_DOES_NOT_EXIST"):
            client.delete_model_version(name, str(twin))
    return f"models:/{name}/{first}"


def _numbers(client: MlflowClient, name: str, key: str) -> list[int]:
    versions = client.search_model_versions(f"tags.`ftn.key` = '{key}'")
    return sorted(int(known.version) for known in versions if known.name == name)


def _plug_ins(description: dict[str, Any]) -> list[str]:
    """The packages that provide a saved model's network, task or method."""
    points = (
        point
        for part in ("network", "task", "method")
        for point in entry_points(group=f"ftn_platform.{part}s", name=description[part]["name"])
    )
    return sorted({point.dist.name for point in points if point.dist})


def _upload(client: MlflowClient, run: str, folder: UPath) -> str:
    """Packages the saved model among the run's artifacts, and returns its address there."""
    warnings.filterwarnings("ignore", ".*An input example was not provided")
    with TemporaryDirectory() as scratch:
        dial, packaged = Path(scratch, "dial"), Path(scratch, "model")
        folder.fs.get(folder.path, str(dial), recursive=True)
        packages = [*_REQUIREMENTS, *_plug_ins(json.loads((dial / "model.json").read_bytes()))]
        mlflow.pyfunc.save_model(
            packaged,
            python_model=str(PACKAGE / "tracking" / "pyfunc_model.py"),
            artifacts={"dial": str(dial)},
            code_paths=[str(PACKAGE)],
            signature=_SIGNATURE,
            mlflow_model=Model(run_id=run),
            pip_requirements=[f"{package}=={version(package).partition('+')[0]}" for package in packages],
        )
        client.log_artifacts(run, str(packaged), "model")
    return f"{client.get_run(run).info.artifact_uri}/model"
