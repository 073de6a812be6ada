"""What a speed job reports, and a stopwatch.

A job is a generator function named ``job_<name>`` in a module of this package. It yields one
:class:`Row` for each size. The runner gives every job a fresh process on one core.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass
class Row:
    """One comparison. Costs are in ``unit``, and lower is better, so the ratio is peer / ours."""

    task: str
    size: str
    ours: float
    peer: float
    peer_name: str
    unit: str = "s"
    target: float = 2.0
    first_call: float | None = None  # seconds, with compilation or the loading of caches


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    """The wall time of one call, and its result."""
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def best(function: Callable[[], object], repeats: int = 3) -> float:
    """The least wall time of several calls."""
    return min(timed(function)[0] for _ in range(repeats))
