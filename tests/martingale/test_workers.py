"""A seed gives the same draws wherever they are made, and failures cost no finished work."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster

import pymc_postbayes as pb
from tests.models import NEWCOMB, flat, grouped, location_scale, random_intercepts, resample


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


def dying_once(mark):
    """A mean whose first worker process dies as it calls it."""
    home = os.getpid()

    def mean(values, weights):
        if os.getpid() != home and not mark.exists():
            mark.touch()
            os._exit(1)
        return weights @ values

    return {"observed": NEWCOMB, "statistics": [mean]}


@pytest.mark.parametrize(
    "options",
    [
        lambda: {"model": location_scale(), "loss": pb.MMD()},
        lambda: {"model": location_scale(), "predictive": pb.Semiparametric(30)},
        lambda: {"model": random_intercepts(*grouped())},
        lambda: {"observed": NEWCOMB, "predictive": pb.Copula(), "statistics": ["median"]},
    ],
    ids=["loss", "semiparametric", "hierarchy", "copula"],
)
def test_dask_and_threads_repeat_one_core(client, options):
    expected = resample(40, **options()).posterior
    with ThreadPoolExecutor(2) as threads:
        for executor in (client.get_executor(), threads):
            found = resample(40, executor=executor, **options()).posterior
            for name in expected:
                np.testing.assert_array_equal(found[name], expected[name])


def test_a_killed_worker_costs_no_draws(client, tmp_path):
    expected = flat(resample(100, **dying_once(tmp_path / "never")), "mean")
    for name, workers in {"dask": {"executor": client.get_executor()}, "own": {"cores": 2}}.items():
        found = resample(100, **dying_once(tmp_path / name), **workers)
        assert (tmp_path / name).exists()
        np.testing.assert_array_equal(flat(found, "mean"), expected)


def test_spawned_processes_take_a_model():
    expected = flat(resample(40, model=location_scale()), "mu")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        found = resample(40, model=location_scale(), executor=pool)
    np.testing.assert_array_equal(flat(found, "mu"), expected)


SCRIPT = """
import pymc_postbayes as pb

def mean(values, weights):
    return weights @ values

if __name__ == "__main__":
    options = dict(observed=[1, 2, 3, 6], statistics=[mean], random_seed=1, progressbar=False)
    one, two = (pb.sample_martingale(50, cores=k, **options).posterior["mean"] for k in (1, 2))
    print(bool((one == two).all()), bool((one[0] != one[1]).all()))
"""


def test_a_function_of_the_main_script_reaches_workers():
    ran = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True)
    assert ran.stdout.split() == ["True", "True"]


@pytest.mark.parametrize("cores", [1, 2])
def test_an_interrupt_returns_the_finished_draws_and_leaves_no_worker(cores):
    calls = []

    def mean(values, weights):
        calls.append(1)
        if len(calls) == 300:
            raise KeyboardInterrupt
        return weights @ values

    before = {x.pid for x in psutil.Process().children()}
    with pytest.warns(UserWarning, match="Interrupted"):
        result = resample(400, observed=NEWCOMB, statistics=[mean], cores=cores)
    assert 100 <= result.posterior["mean"].size < 1600
    left = [x for x in psutil.Process().children() if x.pid not in before]
    assert not [x for x in left if "resource_tracker" not in " ".join(x.cmdline())]
