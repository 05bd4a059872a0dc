"""What `mlflow.pyfunc.load_model` runs. MLflow copies this file into each registered version."""

import math
from typing import Any

import numpy as np
import torch
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel, PythonModelContext

from ftn_platform.errors import UserError
from ftn_platform.inference import best_device, load_folder, run_tiled


class DialModel(PythonModel):
    """Takes float32 (B, C, H, W) images in [0, 1], and either `alpha` or `level` as a parameter."""

    def load_context(self, context: PythonModelContext) -> None:
        self.dial = load_folder(context.artifacts["dial"]).to(best_device())

    def predict(self, context: Any, model_input: np.ndarray, params: dict[str, float] | None = None) -> np.ndarray:
        given = {name: value for name, value in (params or {}).items() if not math.isnan(value)}
        # MLflow only warns about a misspelt parameter, so a default α would hide the mistake.
        if len(given) != 1:
            raise UserError("Give exactly one parameter, as in params={'alpha': 0.5} or params={'level': 35}.")
        network = self.dial.at(given["alpha"] if "alpha" in given else self.dial.alpha_for(given["level"]))
        with torch.inference_mode():
            images = torch.tensor(model_input, device=best_device())
            return run_tiled(network, images, self.dial.traits).clamp(0, 1).cpu().numpy()


set_model(DialModel())
