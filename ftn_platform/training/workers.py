"""The processes that run a job together: their process group, their devices and their collectives."""

import gc
import ipaddress
import itertools
import os
import shutil
import socket
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import timedelta
from typing import TypeVar, cast

import torch
import torch.distributed as dist
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.utils import gather_object
from torch import Tensor, nn

from ftn_platform.config import Pipeline, Resources
from ftn_platform.errors import JobError, UserError

Item = TypeVar("Item")
Result = TypeVar("Result")

_TYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# The others sit in a collective while the main worker retries storage or MLflow, for up to an hour each.
_TIMEOUT = timedelta(hours=3)
_NO_TIMEOUT = timedelta(days=3650)
_HEARTBEAT = timedelta(seconds=1)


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
    """This process's place among a job's workers. One instance serves any number of jobs, one at a time.

    The workers find each other by RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT, and Accelerate runs them.
    A single worker opens no socket and makes no `Accelerator`, whose state is global and may be a script's.
    """

    def __init__(self, gpus: float | None = None, *, alone: bool = False) -> None:
        """Uses a GPU if `gpus` is positive, or if it is None and there is one. `alone` ignores any launcher."""
        check_gpus(Resources(gpus_per_worker=gpus))
        on_gpu = gpus != 0 and torch.cuda.is_available()
        self.count = 1 if alone else int(os.environ.get("WORLD_SIZE", 1))
        self.rank = 0 if self.count == 1 else int(os.environ["RANK"])
        self.is_main = self.rank == 0
        if self.count == 1:
            self.device = torch.device("cuda", torch.cuda.current_device()) if on_gpu else torch.device("cpu")
            return

        self.store = _rendezvous(self.rank)
        """A key-value store that all workers share. A single worker has none."""
        if not dist.is_initialized():
            backend = "nccl" if on_gpu else "gloo"
            dist.init_process_group(backend, store=self.store, rank=self.rank, world_size=self.count, timeout=_TIMEOUT)
        # Unlike NCCL, gloo waits without occupying a GPU, and notices a closed connection.
        self._untimed = cast(dist.ProcessGroup, dist.new_group(backend="gloo", timeout=_NO_TIMEOUT))
        # Accelerate would point DDP at the GPU numbered as the local rank, which a worker that sees one GPU lacks.
        os.environ["ACCELERATE_BYPASS_DEVICE_MAP"] = "true"
        warnings.filterwarnings("ignore", ".*broadcast_buffers", FutureWarning)  # Accelerate passes it either way.
        # Without cpu=True, processes on a CPU would each train a copy of their own, with no error.
        # Precision and compilation are ours to set: Accelerate fixes them for the life of the process.
        self._accelerator = Accelerator(
            cpu=not on_gpu,
            mixed_precision="no",
            dynamo_backend="no",
            kwargs_handlers=[DistributedDataParallelKwargs(broadcast_buffers=False)],
        )
        self.device = self._accelerator.device
        if (found := self._accelerator.num_processes) != self.count:
            raise JobError(f"{self.count} workers were started, but only {found} found each other. Set LOCAL_RANK.")

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """`function` of every item, in no set order, with the items shared out. All workers must call it."""
        results = [function(item) for item in itertools.islice(items, self.rank, None, self.count)]
        return results if self.count == 1 else gather_object(results)

    def broadcast(self, value: Item) -> Item:
        """The main worker's `value`. All workers must call it.

        It waits for as long as the main worker takes, and raises if that worker or its machine is gone.
        """
        if self.count == 1:
            return value
        arrival = dist.barrier(self._untimed, async_op=True)
        while not arrival.is_completed():
            # A machine that vanishes closes no connection. Only sending to it, as this does, finds that out.
            self.store.check(["heartbeat"])
            with suppress(RuntimeError):  # A timeout. Any other error completes the barrier, and is raised below.
                arrival.wait(_HEARTBEAT)
        arrival.wait()
        values = [value]
        dist.broadcast_object_list(values, 0, self._untimed)
        return values[0]

    def largest(self, value: int) -> int:
        """The largest of the workers' values. All workers must call it."""
        if self.count == 1:
            return value
        return int(self._accelerator.gather(torch.tensor(value, device=self.device)).max())

    def mean(self, values: Tensor) -> Tensor:
        """The mean of the workers' tensors. All workers must call it."""
        return values if self.count == 1 else self._accelerator.reduce(values, "mean")

    def synchronise(self, module: nn.Module) -> nn.Module:
        """`module`, wrapped so that its gradients are averaged over the workers. All workers must call it."""
        return module if self.count == 1 else self._accelerator.prepare_model(module)

    def free_memory(self) -> None:
        """Releases what a finished job held, for the next job and for others on the same GPU."""
        if self.count > 1:
            self._accelerator.free_memory()
        elif self.device.type == "cuda":
            gc.collect()
            torch.cuda.empty_cache()

    def disband(self) -> None:
        """Ends the process group. All workers must call it, as one that left early would abort the others."""
        if self.count > 1:
            self._accelerator.free_memory()
            self._accelerator.wait_for_everyone()
            self._accelerator.end_training()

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


def loopback_store(host: str = "127.0.0.1", port: int = 0) -> dist.TCPStore:
    """A store served on `host` only. Left to bind its own socket, it would listen on every interface."""
    listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    port = listener.getsockname()[1]
    return dist.TCPStore(host, port, is_master=True, timeout=_TIMEOUT, master_listen_fd=listener.detach())


def _rendezvous(rank: int) -> dist.Store:
    """Joins the store at MASTER_ADDR, which a launcher serves or else the main worker does."""
    host = os.environ["MASTER_ADDR"]
    # The first of torchrun's several machines may call itself localhost.
    if _is_loopback(host) and os.environ.get("GROUP_WORLD_SIZE", "1") == "1":
        os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = socket.if_indextoname(1)
        if rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True" and not dist.is_initialized():
            return loopback_store(host, int(os.environ["MASTER_PORT"]))
    store, _, _ = next(dist.rendezvous("env://", timeout=_TIMEOUT))
    return store


def _is_loopback(host: str) -> bool:
    """Names are not resolved, because Debian maps a machine's own name to 127.0.1.1."""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
