"""The least time that an update could take: its arithmetic, at the machine's matrix-multiply rate."""

import time
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from drqv2.agent import linear


def seconds(work: Callable[[], Any], device: str, repeats: int, warm_up: int = 1) -> list[float]:
    """Time each of `repeats` calls to its end on the device."""
    times = []
    for _ in range(warm_up + repeats):
        start = time.perf_counter()
        work()
        if device != "cpu":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return times[warm_up:]


def operations(work: Callable[[], Any]) -> int:
    """Floating-point operations in the matrix products and convolutions of `work`."""
    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops()


def multiply_rates(device: str) -> dict[str, float]:
    """Operations a second on large float32 matrices, at best, for each library that torch has here."""
    size = 2048 if device == "cpu" else 8192
    matrix = torch.randn(size, size, device=device)
    products: dict[str, Callable[[], Any]] = {"torch.mm": lambda: matrix @ matrix}
    if device == "cpu" and linear.HAS_ONEDNN:
        layer = linear.Linear(size, size).requires_grad_(False)
        products["oneDNN"] = lambda: layer(matrix)
    return {name: 2 * size**3 / min(seconds(work, device, repeats=30)) for name, work in products.items()}
