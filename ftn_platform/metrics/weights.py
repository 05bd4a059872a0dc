"""The published weights that losses and metrics need. Missing ones are an error, with no fallback."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

from upath import UPath

from ftn_platform import storage
from ftn_platform.errors import UserError

_FOLDER = "~/.cache/ftn-platform"
_used: set["Weights"] = set()

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Weights:
    name: str
    """The file's name in the weights folder."""
    repository: str
    """Its repository on the Hugging Face Hub."""
    file: str

    def path(self) -> Path:
        """The file in `FTN_WEIGHTS`, which is a folder or a URL; else in the Hub's cache or from the Hub."""
        _used.add(self)
        given = storage.locate(os.environ.get("FTN_WEIGHTS") or _FOLDER) / self.name
        local = Path(str(given if storage.is_local(given) else storage.locate(_FOLDER) / self.name))
        if not local.is_file() and not storage.is_local(given):
            with storage.lock(storage.locate(local)), storage.reaching(given):
                if not local.is_file() and given.exists():
                    storage.write_atomically(storage.locate(local), given.read_bytes())
        if local.is_file():
            return local
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        if isinstance(cached := try_to_load_from_cache(self.repository, self.file), str):
            return Path(cached)
        try:
            return Path(hf_hub_download(self.repository, self.file))
        except Exception as error:  # The Hub's client passes on the errors of its HTTP library.
            raise UserError(
                f"The weights {self.name} could not be downloaded ({type(error).__name__}). Fetch "
                f"https://huggingface.co/{self.repository}/resolve/main/{self.file} and save it as {given}."
            ) from None


def shared_folder(root: UPath) -> UPath:
    """Where, below `storage`, machines with no internet find the weights."""
    return root / "weights"


def used_weights() -> list[Weights]:
    """The weights that this process has requested. Checking a pipeline requests all that the pipeline needs."""
    return sorted(_used, key=lambda weights: weights.name)


def share_weights(root: UPath) -> None:
    """Copies the used weights into the storage at `root`, if that is a bucket."""
    for weights in [] if storage.is_local(root) else used_weights():
        with storage.reaching(target := shared_folder(root) / weights.name):
            if not target.exists():
                log.info("Copying %s to %s", weights.name, target.parent)
                storage.write_atomically(target, weights.path().read_bytes())


VGG16 = Weights("vgg16.safetensors", "timm/vgg16.tv_in1k", "model.safetensors")
NIQE = Weights("niqe_modelparameters.mat", "chaofengc/IQA-PyTorch-Weights", "niqe_modelparameters.mat")
NRQM = Weights("NRQM_model.mat", "chaofengc/IQA-PyTorch-Weights", "NRQM_model.mat")
