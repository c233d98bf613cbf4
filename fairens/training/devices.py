"""What this worker computes on, and how best to use it."""

import functools
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import torch
from filelock import FileLock

from fairens.training.networks import SMALL_FAMILIES
from fairens.training.plan import Network


def choose() -> torch.device:
    """A GPU of this worker's own, which "cuda" then means, or else one CPU thread."""
    torch.set_num_threads(1)  # a process for each core is faster, and adds up in a fixed order
    if torch.cuda.is_available():
        torch.cuda.set_device(claim_gpu()[0])
        torch.backends.cudnn.benchmark = True
        return torch.device("cuda")
    return torch.device("cpu")


@functools.cache
def claim_gpu() -> tuple[int, object]:
    """The first GPU that no sibling process has, and the lock that keeps it while we live."""
    for gpu in range(torch.cuda.device_count()):
        lock = FileLock(Path(tempfile.gettempdir(), f"fairens-{os.getppid()}-gpu{gpu}.lock"))
        with suppress(OSError):
            lock.acquire(blocking=False)
            return gpu, lock
    return os.getpid() % torch.cuda.device_count(), None


def training_precision(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has it. Weights and predictions are always float32."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:  # older versions of torch cannot say
        offered = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
        is_native = offered.get("avx512_bf16", False)
    return torch.bfloat16 if is_native else torch.float32


def stack_size(network: Network, device: torch.device) -> int:
    """How many members train as one. It never depends on how many are wanted."""
    if network.family not in SMALL_FAMILIES:
        return 1
    if device.type == "cuda":
        return 10
    return 1 if network.convolutions else 5


def has_room(device: torch.device, size: int) -> bool:
    """Whether an array of this many bytes should be copied to the device."""
    return device.type == "cuda" and size < torch.cuda.mem_get_info()[0] / 4
