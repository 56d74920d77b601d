"""Where training runs: the device, its precision, and the other processes that `torchrun` started."""

from __future__ import annotations

import contextlib
import ctypes
import datetime
import os
import platform
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable, Iterable, Iterator, NamedTuple

import torch
from torch import distributed, nn

from edgewright.runtime.device import cores
from edgewright.runtime.errors import InputError, gist

_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


class Machine(NamedTuple):
    """This process's device, and its place among the processes of a run."""

    device: torch.device
    bfloat16: bool
    rank: int
    processes: int
    mapper: Callable[..., Iterable[Any]]
    """`map`, on threads where a GPU leaves the cores free."""

    def parallel(self, network: nn.Module) -> nn.Module:
        """The network, wrapped so that all processes share their gradients."""
        if self.processes == 1:
            return network
        return nn.parallel.DistributedDataParallel(network, find_unused_parameters=True)

    def broadcast(self, value: float) -> float:
        """The first process's value. Clocks differ, and all must take the same steps."""
        if self.processes == 1:
            return value
        box = torch.tensor(value, dtype=torch.float64, device=self.device)
        distributed.broadcast(box, 0)
        return box.item()


@contextlib.contextmanager
def this_machine(name: str | None) -> Iterator[Machine]:
    """Set up the device with this name, or else a GPU if there is one, and join `torchrun`'s processes."""
    name = name or (f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.ones(1, device=name).cpu().new_ones(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"--device {name} cannot be used ({gist(error)})") from None
    with contextlib.ExitStack() as stack:
        mapper: Callable[..., Iterable[Any]] = map
        if device.type == "cpu":
            _keep_freed_memory()
            bfloat16 = torch.cpu._is_amx_tile_supported()
        else:
            mapper = stack.enter_context(ThreadPoolExecutor(cores())).map
            bfloat16 = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
        if device.type == "cuda":
            torch.cuda.set_device(device)
        rank = int(os.environ.get("RANK", 0))
        processes = int(os.environ.get("WORLD_SIZE", 1))
        if processes > 1:
            # The others wait while the first validates.
            backend = "nccl" if device.type == "cuda" else "gloo"
            distributed.init_process_group(backend, timeout=datetime.timedelta(hours=2))
            stack.callback(distributed.destroy_process_group)
        yield Machine(device, bfloat16, rank, processes, mapper)


def _keep_freed_memory() -> None:
    """glibc hands each large tensor back to the kernel, and every step then faults the same pages in again."""
    if platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(_M_MMAP_MAX, 0)
        library.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
