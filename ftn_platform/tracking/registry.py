"""Saved models as versions in the MLflow registry."""

import warnings
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow.pyfunc
import numpy as np
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.types import ParamSchema, ParamSpec, Schema, TensorSpec
from upath import UPath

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
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    for known in client.search_model_versions(f"tags.`ftn.key` = '{key}'"):
        if known.name == name:
            return f"models:/{name}/{known.version}"
    warnings.filterwarnings("ignore", ".*An input example was not provided")
    with TemporaryDirectory() as scratch:
        dial, packaged = Path(scratch, "dial"), Path(scratch, "model")
        folder.fs.get(folder.path, str(dial), recursive=True)
        mlflow.pyfunc.save_model(
            packaged,
            python_model=str(PACKAGE / "tracking" / "pyfunc_model.py"),
            artifacts={"dial": str(dial)},
            code_paths=[str(PACKAGE)],
            signature=_SIGNATURE,
            mlflow_model=Model(run_id=run),
            pip_requirements=[f"{package}=={version(package).partition('+')[0]}" for package in _REQUIREMENTS],
        )
        client.log_artifacts(run, str(packaged), "model")
    source = f"{client.get_run(run).info.artifact_uri}/model"
    created = client.create_model_version(name, source, run, {**tags, "ftn.key": key}, description=description)
    return f"models:/{name}/{created.version}"
