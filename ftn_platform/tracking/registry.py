"""Saved models as versions in the MLflow registry."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import entry_points, version
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow.pyfunc
import numpy as np
from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.models import Model, ModelSignature
from mlflow.types import ParamSchema, ParamSpec, Schema, TensorSpec
from upath import UPath

from ftn_platform import storage
from ftn_platform.errors import DamagedError
from ftn_platform.tracking.failures import ignoring
from ftn_platform.tracking.versions import artifacts_at, download_dial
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
_PYFUNC_FILES = {"MLmodel", "code", "pyfunc_model.py"}
_DIGEST = "ftn.sha256"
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
    """The address of the version of `name` with this `key`.

    If there is none, or its files are damaged, they come from the saved model in `folder`, which must be whole.
    """
    if versions := _versions(client, name, key):
        _restore(versions[0], folder)
    else:
        with _packaged(folder, run) as (package, digest):
            client.log_artifacts(run, str(package), "model")
        with ignoring("RESOURCE_ALREADY_EXISTS"):
            client.create_registered_model(name)
        source = f"{client.get_run(run).info.artifact_uri}/model"
        own = {"ftn.key": key, _DIGEST: digest}
        client.create_model_version(name, source, run, {**tags, **own}, description=description)
        versions = _versions(client, name, key)
    # Another machine, or a request that was repeated after its answer got lost, may have made one too.
    first, *duplicates = versions
    for duplicate in duplicates:
        with ignoring("RESOURCE_DOES_NOT_EXIST"):
            client.delete_model_version(name, str(duplicate.version))
    return f"models:/{name}/{first.version}"


def _versions(client: MlflowClient, name: str, key: str) -> list[ModelVersion]:
    found = client.search_model_versions(f"tags.`ftn.key` = '{key}'")
    return sorted((known for known in found if known.name == name), key=lambda known: int(known.version))


def _restore(known: ModelVersion, folder: UPath) -> None:
    """Uploads a version's files again if they are missing or damaged. Its weights never change."""
    from ftn_platform.inference.saved_model import read_description, read_model  # Imports torch, which takes seconds.

    files, expected = artifacts_at(str(known.source)), known.tags.get(_DIGEST)
    with TemporaryDirectory() as scratch, suppress(DamagedError):
        dial = storage.locate(download_dial(files, Path(scratch)))
        expected = expected or read_description(dial)["sha256"]
        read_model(dial)
        if {file.path for file in files.list_artifacts()} >= _PYFUNC_FILES:
            return
    with _packaged(folder, known.run_id) as (package, digest):
        if expected not in (None, digest):
            raise DamagedError(
                f"The files of models:/{known.name}/{known.version} are missing or damaged, and {folder} now holds "
                "other weights. Restore them from a copy, or delete that version in the MLflow UI and run this "
                "command again to register a new one."
            )
        files.log_artifacts(str(package))


@contextmanager
def _packaged(folder: UPath, run: str | None) -> Iterator[tuple[Path, str]]:
    """The saved model in `folder` as a temporary MLflow model, and its weights' digest. Refuses a damaged one."""
    from ftn_platform.inference.saved_model import copy_model

    warnings.filterwarnings("ignore", ".*An input example was not provided")
    with TemporaryDirectory() as scratch:
        dial, package = Path(scratch, "dial"), Path(scratch, "model")
        description = copy_model(folder, dial)
        parts = ("network", "task", "method")
        plug_ins = {
            name for part in filter(description.get, parts) for name in _providers(part, description[part]["name"])
        }
        mlflow.pyfunc.save_model(
            package,
            python_model=str(PACKAGE / "tracking" / "pyfunc_model.py"),
            artifacts={"dial": str(dial)},
            code_paths=[str(PACKAGE)],
            signature=_SIGNATURE,
            mlflow_model=Model(run_id=run),
            pip_requirements=[_pinned(name) for name in (*_REQUIREMENTS, *sorted(plug_ins))],
        )
        yield package, description["sha256"]


@cache
def _providers(part: str, name: str) -> tuple[str, ...]:
    """The plug-in packages that provide the network, task or method `name`. Looking reads every installed package."""
    return tuple(point.dist.name for point in entry_points(group=f"ftn_platform.{part}s", name=name) if point.dist)


@cache
def _pinned(package: str) -> str:
    return f"{package}=={version(package).partition('+')[0]}"
