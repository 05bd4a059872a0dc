"""Loading a model from a folder or the registry, and turning one that a pipeline names into a checkpoint file.

Planning and workers know only files, so a pipeline's models are fetched before either sees it.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch import nn

from ftn_platform import storage
from ftn_platform.config import Pipeline, Sweep
from ftn_platform.exporting import base_checkpoint
from ftn_platform.inference import Dial, load_folder
from ftn_platform.inference.saved_model import DESCRIPTION


def load(model: str | os.PathLike[str], network: nn.Module | None = None) -> Dial:
    """The model in a saved folder, or at `models:/NAME/VERSION` or `models:/NAME@ALIAS`, on the CPU.

    With `network`, the base is of that module's class. Its weights are not used.
    """
    if not str(model).startswith("models:"):
        return load_folder(model, network)
    from ftn_platform.tracking import download_model

    with download_model(str(model)) as folder:
        return load_folder(folder, network)


def fetch_checkpoints(sweep: Sweep) -> Sweep:
    """`sweep`, where each checkpoint that names a model is that model's base, as a file in the sweep's storage."""
    files = _Files(next(iter(sweep.variants.values())))
    search = sweep.search
    if search:
        templates = {name: values | files.sections(values) for name, values in search.templates.items()}
        search = replace(search, templates=templates)
    return Sweep(sweep.name, {name: files.pipeline(pipeline) for name, pipeline in sweep.variants.items()}, search)


def with_checkpoint_files(pipeline: Pipeline) -> Pipeline:
    """As `fetch_checkpoints`, for one pipeline."""
    return _Files(pipeline).pipeline(pipeline)


class _Files:
    """Fetches each model once, so that all variants start from the same version even if an alias moves."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._root = pipeline.storage or storage.home()
        self._known: dict[str, str] = {}

    def pipeline(self, pipeline: Pipeline) -> Pipeline:
        sections = self.sections(pipeline.model_dump())
        return pipeline.model_copy(
            update={name: getattr(pipeline, name).model_copy(update=options) for name, options in sections.items()}
        )

    def sections(self, values: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
        """The sections of `values` that have a checkpoint, with a file in its place."""
        return {
            name: values[name] | {"checkpoint": self._file(address)}
            for name in ("network", "method")
            if isinstance(address := values.get(name, {}).get("checkpoint"), str) and address
        }

    def _file(self, address: str) -> str:
        if address not in self._known:
            self._known[address] = self._fetch(address) if _is_model(address) else address
        return self._known[address]

    def _fetch(self, address: str) -> str:
        if address.startswith("models:"):
            from ftn_platform.tracking import find_version

            version = find_version(address)
            address, name = version.address, f"{version.name}-{version.number}"
        else:
            name = storage.locate(address).name
        name = re.sub(r"[^\w.-]", "_", name) + ".safetensors"
        return str(storage.keep_copy(storage.locate(self._root) / "pretrained", name, base_checkpoint(load(address))))


def _is_model(address: str) -> bool:
    if address.startswith("models:"):
        return True
    path = storage.locate(address)
    return not storage.retrying(path, path.is_file) and storage.retrying(path, (path / DESCRIPTION).is_file)
