"""What runs in BasicSR's environment: its model, loader and loop, on our network and task."""

# ruff: noqa: E402

import json
import sys
import time
from pathlib import Path

import torch
import torchvision.transforms.functional

import ftn_platform as ftn

sys.modules["torchvision.transforms.functional_tensor"] = torchvision.transforms.functional  # Since removed.

from basicsr.data import build_dataloader
from basicsr.data.data_sampler import EnlargedSampler
from basicsr.data.transforms import augment, paired_random_crop
from basicsr.models import build_model
from basicsr.utils import imfrombytes, img2tensor
from basicsr.utils.registry import ARCH_REGISTRY


@ARCH_REGISTRY.register()
def AdaFMNet(**options: int) -> torch.nn.Module:
    torch.manual_seed(0)
    return ftn.build_network("adafm-net", **options)


class Noisy(torch.utils.data.Dataset):
    """BasicSR's paired set would also decode a noisy file. Adding the noise here halves its work."""

    def __init__(self, folder: str, patch: int, sigma: float) -> None:
        self.files, self.patch, self.sigma = sorted(Path(folder).iterdir()), patch, sigma

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        image = imfrombytes(self.files[index].read_bytes(), float32=True)
        clean = img2tensor(augment(paired_random_crop(image, image, self.patch, 1)[0]))
        return {"gt": clean, "lq": clean + self.sigma / 255 * torch.randn_like(clean)}


def run(folder: str, batch: int, patch: int, sigma: float, steps: int, workers: int, network: dict | None) -> dict:
    """With no `network`, it runs the loader alone."""
    images = Noisy(folder, patch, sigma)
    options = {"phase": "train", "batch_size_per_gpu": batch, "num_worker_per_gpu": workers}
    loader = build_dataloader(images, options, 0, sampler=EnlargedSampler(images, 1, 0, ratio=1000), seed=0)
    if network:
        training = {
            "optim_g": {"type": "Adam", "lr": 1e-4, "betas": [0.9, 0.99]},
            "scheduler": {"type": "MultiStepLR", "milestones": [10**9]},
            "pixel_opt": {"type": "L1Loss"},
        }
        general = {"model_type": "SRModel", "num_gpu": 0, "is_train": True, "dist": False, "rank": 0, "path": {}}
        model = build_model({**general, "network_g": {"type": "AdaFMNet", **network}, "train": training})
    else:
        torch.set_num_threads(1)
    for step, data in zip(range(steps), loader, strict=False):
        if step == steps // 5:
            start = time.perf_counter()
        if network:
            model.update_learning_rate(step + 1)
            model.feed_data(data)
            model.optimize_parameters(step + 1)
    rate = (steps - steps // 5) / (time.perf_counter() - start)
    if network:
        torch.save(model.net_g.state_dict(), Path(folder).with_name("peer.pth"))
    return {"steps_per_second": rate}


if __name__ == "__main__":
    print(json.dumps(run(**json.loads(sys.argv[1]))))
