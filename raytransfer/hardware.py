"""Settings that make small networks fast on the machine at hand."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@cache
def keep_freed_memory() -> None:
    """Stop glibc returning each step's tensors to the kernel, which costs a third of an update."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)


@cache
def _has_bfloat16(device_type: str) -> bool:
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def mixed_precision(device: torch.device, wanted: bool = True) -> torch.autocast:
    """Use bfloat16 where the hardware has it; emulating it is slower than float32."""
    return torch.autocast(
        device.type, torch.bfloat16, enabled=wanted and _has_bfloat16(device.type)
    )


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Limit torch's threads, whose busy waiting would starve Ray's workers."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
