"""Time several implementations of one job, interleaved."""

import ctypes
import gc
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from time import perf_counter

import torch

from pcssl.runtime.devices import default_device

OURS = "ours"
_SECONDS_A_TIMING = 0.2


@dataclass(frozen=True)
class Comparison:
    """The implementations to time against each other.

    Args:
        implementations: By name, `OURS` among them. They have been checked to agree.
        goal: The target speed-up: the fastest peer's time over ours.
        units: The number of training steps in one call.
        operations: The FLOPs of one call of ours, to report as a share of the machine's rate.
        dtype: The type of its matrix products.
    """

    implementations: Mapping[str, Callable[[], object]]
    goal: float | None
    units: int = 1
    operations: float = 0
    dtype: torch.dtype = torch.float32


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    wait = torch.cuda.synchronize if default_device().type == "cuda" else lambda: None
    wait()
    started = perf_counter()
    for _ in range(repeats):
        work()
    wait()
    return (perf_counter() - started) / repeats


def extra_memory(work: Callable[[], object]) -> float:
    """The most MB that `work` holds beyond what was held before. On the CPU, this needs Linux."""
    gc.collect()
    if default_device().type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return (torch.cuda.max_memory_allocated() - before) / 1e6

    def kilobytes(name: str) -> int:
        return int(Path("/proc/self/status").read_text().partition(f"{name}:")[2].split()[0])

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # which resets the peak
    before = kilobytes("VmRSS")
    work()
    return (kilobytes("VmHWM") - before) * 1024 / 1e6


def matrix_rate(dtype: torch.dtype) -> float:
    """Operations a second, in a large matrix product."""
    side = 8192 if default_device().type == "cuda" else 2048
    matrix = torch.randn(side, side, device=default_device(), dtype=dtype)
    return 2 * side**3 / min(seconds(lambda: matrix @ matrix) for _ in range(5))


def run(comparison: Comparison, rounds: int) -> dict[str, str]:
    """A row of the table. The ratio is taken in each round, against the peer that is fastest."""
    memory, first = {}, {}
    for name, work in comparison.implementations.items():
        started = perf_counter()
        memory[name] = extra_memory(work)
        first[name] = perf_counter() - started
    repeats = {
        name: max(1, round(_SECONDS_A_TIMING / seconds(work))) if first[name] < 1 else 1
        for name, work in comparison.implementations.items()
    }
    times: dict[str, list[float]] = {name: [] for name in comparison.implementations}
    for _ in range(rounds):
        for name, work in comparison.implementations.items():
            times[name].append(seconds(work, repeats[name]))
    peer = min(times.keys() - {OURS}, key=lambda name: median(times[name]))
    ratios = [theirs / ours for theirs, ours in zip(times[peer], times[OURS], strict=True)]
    ours, theirs = (median(times[name]) for name in (OURS, peer))
    share = comparison.operations and comparison.operations / ours / matrix_rate(comparison.dtype)
    return {
        "Fastest peer": peer,
        "Peer, ms": _digits(1e3 * theirs / comparison.units),
        "Ours, ms": _digits(1e3 * ours / comparison.units),
        "Ratio (range)": f"{median(ratios):.1f} ({min(ratios):.1f}–{max(ratios):.1f})",
        "Goal": f"{comparison.goal:g}" if comparison.goal else "",
        "MB, peer / ours": f"{memory[peer]:,.0f} / {memory[OURS]:,.0f}",
        "Matrix rate": f"{share:.0%}" if share else "",
    }


def _digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
