"""What a speed job reports, and a stopwatch.

A job is a generator function named ``job_<name>`` in a module of this package. It yields one
:class:`Row` for each size. The runner gives every job a fresh process on one core.
"""

import logging
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import arviz_stats
import numpy as np
import pymc  # noqa: F401  (it sets its logger's level as it loads)

logging.getLogger("pymc").setLevel(logging.ERROR)

QUIET = {"cores": 1, "progressbar": False, "random_seed": 1}
CHAINS = QUIET | {"chains": 4, "compute_convergence_checks": False}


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


def fresh(script: str) -> list[float]:
    """The numbers that ``script`` prints in a new process."""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    return [float(x) for x in ran.stdout.split()]


def effective(result: Any, names: Any = None, summary: Callable[..., Any] = np.min) -> float:
    """The bulk effective sample size: by default, of the worst parameter."""
    sizes = arviz_stats.ess(result.posterior, var_names=names)
    return float(summary(np.concatenate([x.values.ravel() for x in sizes.values()])))
