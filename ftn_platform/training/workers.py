"""The processes that run one job, through Accelerate."""

import itertools
import os
import shutil
import warnings
from collections.abc import Callable, Iterable
from typing import TypeVar

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.utils import broadcast_object_list, gather_object

from ftn_platform.config import Pipeline, Resources
from ftn_platform.errors import JobError, UserError

Item = TypeVar("Item")
Result = TypeVar("Result")

_TYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def check_gpus(resources: Resources) -> None:
    """Refuses a job that this machine has too few GPUs for."""
    have, each = torch.cuda.device_count(), resources.gpus_per_worker
    if (have if each is None else each) and resources.workers > have:
        raise UserError(
            f"The job needs {resources.workers} GPU(s), and this machine has {have}. "
            "Lower resources.workers, or set resources.gpus_per_worker=0."
        )


def has_compiler() -> bool:
    return any(map(shutil.which, (os.environ.get("CXX", "g++"), "clang++")))


class Workers:
    """This process's place among those that Ray, torchrun or `accelerate launch` started."""

    def __init__(self, gpus: float | None = None) -> None:
        """Uses a GPU if `gpus` is positive, or if it is None and there is one."""
        check_gpus(Resources(gpus_per_worker=gpus))
        # Accelerate would point DDP at the GPU numbered as the local rank, which under Ray need not be ours.
        os.environ["ACCELERATE_BYPASS_DEVICE_MAP"] = "true"
        warnings.filterwarnings("ignore", ".*broadcast_buffers", FutureWarning)  # Accelerate passes it either way.
        # Without cpu=True, processes on a CPU would each train a copy of their own, with no error.
        # Precision and compilation are ours to set: Accelerate fixes them for the life of the process.
        self.accelerator = Accelerator(
            cpu=gpus == 0 or not torch.cuda.is_available(),
            mixed_precision="no",
            dynamo_backend="no",
            kwargs_handlers=[DistributedDataParallelKwargs(broadcast_buffers=False)],
        )
        self.device: torch.device = self.accelerator.device
        self.rank: int = self.accelerator.process_index
        self.count: int = self.accelerator.num_processes
        self.is_main = self.rank == 0
        if self.count != (started := int(os.environ.get("WORLD_SIZE", 1))):
            raise JobError(f"{started} workers were started, but only {self.count} found each other.")

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """`function` of every item, in no set order, with the items shared out. All workers must call it."""
        return gather_object([function(item) for item in itertools.islice(items, self.rank, None, self.count)])

    def broadcast(self, value: Item) -> Item:
        """The main worker's `value`. All workers must call it."""
        return broadcast_object_list([value])[0]

    def largest(self, value: int) -> int:
        """The largest of the workers' values. All workers must call it."""
        return value if self.count == 1 else int(self.accelerator.gather(torch.tensor(value, device=self.device)).max())

    def disband(self) -> None:
        """All workers must call it. One that left while others still talked to it would abort them."""
        self.accelerator.free_memory()
        self.accelerator.wait_for_everyone()
        self.accelerator.end_training()

    def precision(self, pipeline: Pipeline) -> torch.dtype:
        on_gpu = self.device.type == "cuda"
        if on_gpu:
            has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            has_bf16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
        if pipeline.training.precision == "auto":
            return torch.bfloat16 if has_bf16 else torch.float16 if on_gpu else torch.float32
        if pipeline.training.precision == "bf16" and on_gpu and not has_bf16:
            raise UserError("This GPU has no bf16. Set training.precision to auto, fp16 or fp32.")
        return _TYPES[pipeline.training.precision]

    def compiles(self, pipeline: Pipeline) -> bool:
        if pipeline.training.compile is not None:
            return pipeline.training.compile
        # Triton builds a launcher in C, and supports no older generation.
        return self.device.type == "cuda" and torch.cuda.get_device_capability(self.device) >= (7, 0) and has_compiler()
