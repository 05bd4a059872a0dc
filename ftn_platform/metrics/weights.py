"""The published weights that losses and metrics need. Nothing ever stands in for missing ones."""

import os
from dataclasses import dataclass
from pathlib import Path

from ftn_platform.errors import UserError


@dataclass(frozen=True)
class Weights:
    name: str
    """The file's name in the weights folder."""
    repository: str
    """On the Hugging Face Hub."""
    file: str

    def path(self) -> Path:
        """The file in `FTN_WEIGHTS` (default `~/.cache/ftn-platform`), else in the Hub's cache or from the Hub."""
        local = Path(os.environ.get("FTN_WEIGHTS") or "~/.cache/ftn-platform").expanduser() / self.name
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
                f"https://huggingface.co/{self.repository}/resolve/main/{self.file} and save it as {local}."
            ) from None


VGG16 = Weights("vgg16.safetensors", "timm/vgg16.tv_in1k", "model.safetensors")
NIQE = Weights("niqe_modelparameters.mat", "chaofengc/IQA-PyTorch-Weights", "niqe_modelparameters.mat")
NRQM = Weights("NRQM_model.mat", "chaofengc/IQA-PyTorch-Weights", "NRQM_model.mat")
