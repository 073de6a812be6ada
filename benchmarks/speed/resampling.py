"""Martingale posteriors of statistics and of models. Our times are of whole calls."""

import warnings

import numpy as np
import pymc as pm
from scipy import optimize, special
from sklearn.linear_model import LogisticRegression, PoissonRegressor

import pymc_postbayes as pb
from benchmarks import gandk
from benchmarks.speed.harness import CHAINS, QUIET, Row, best, effective, timed
from benchmarks.speed.regressions import hierarchy, regression, simulate

PER_DRAW = "ms a draw"


def cost(draws, **options):
    """Milliseconds a draw, and the first call's seconds."""

    def run():
        return pb.sample_martingale(draws // 4, **QUIET, **options)

    first = timed(run)[0]
    return 1000 * best(run, 3 if first < 2 else 1) / draws, first


def plain(values, draws):
    rng, values = np.random.default_rng(0), np.sort(values)
    weights = rng.dirichlet(np.ones(len(values)), draws)
    return weights @ values, values[(weights.cumsum(axis=1) < 0.5).sum(axis=1)]


def job_bootstrap_statistics():
    for n, draws, timed_draws in ((100, 4000, 4000), (5000, 4000, 2000), (200_000, 2000, 50)):
        y = np.random.default_rng(n).gamma(2, size=n)
        ours, first = cost(draws, observed=y, statistics=["mean", "median"])
        peer = 1000 * best(lambda y=y, count=timed_draws: plain(y, count)) / timed_draws
        task = "Bootstrap of a mean and a median"
        yield Row(task, f"n = {n:,}, {draws:,} draws", ours, peer, "NumPy", PER_DRAW, 2, first)


def refits(kind, n, size, count):
    x, y = simulate(kind, n, size)
    options = {"solver": "newton-cholesky", "warm_start": True}
    solver = (
        LogisticRegression(**options)
        if kind == "logistic"
        else PoissonRegressor(alpha=0, **options)
    )
    weights = n * np.random.default_rng(0).dirichlet(np.ones(n), count)
    solver.fit(x, y)
    return 1000 * best(lambda: [solver.fit(x, y, sample_weight=w) for w in weights], 2) / count


def job_bootstrap_models():
    cases = [("logistic", *x, 20) for x in ((2000, 5), (5000, 20), (5000, 50))]
    for kind, n, size, target in [*cases, ("Poisson", 2000, 5, 2), ("Poisson", 5000, 50, 2)]:
        ours, first = cost(4000, model=regression(kind, n, size))
        task, peer = f"Bootstrap of a {kind} regression", refits(kind, n, size, 30)
        yield Row(
            task, f"n = {n:,}, {size} slopes", ours, peer, "scikit-learn", PER_DRAW, target, first
        )


def job_bootstrap_million_rows():
    for kind, draws in (("logistic", 400), ("Poisson", 100)):
        model = regression(kind, 1_000_000, 5)
        seconds = timed(
            lambda x=model, count=draws: pb.sample_martingale(count // 4, model=x, **QUIET)
        )[0]
        task, size = f"Bootstrap of a {kind} regression", f"n = 1,000,000, 5 slopes, {draws} draws"
        yield Row(
            task,
            size,
            1000 * seconds / draws,
            refits(kind, 1_000_000, 5, 2),
            "scikit-learn",
            PER_DRAW,
        )


def nuts(model, **options):
    """Milliseconds for each effective draw, without compiling, and a warm call's seconds."""
    pm.sample(10, tune=10, model=model, **CHAINS)
    wall, result = timed(lambda: pm.sample(model=model, **CHAINS | options))
    return 1000 * result.posterior.attrs["sampling_time"] / effective(result), wall


def job_plug_in():
    for n, size in ((2000, 5), (5000, 20)):
        model, label = regression("Student-t", n, size), f"n = {n:,}, {size} slopes"
        (peer, wall), options = nuts(model), {"model": model, "predictive": pb.PlugIn()}
        few, first = cost(4000, **options)
        further = (cost(404_000, **options)[0] * 404_000 - few * 4000) / 400_000
        task, unit = "PlugIn, Student-t regression", "ms an effective draw"
        yield Row(f"{task}, after fitting", label, further, peer, "nutpie", unit, 100)
        yield Row(f"{task}, whole call", label, 4 * few, wall, "pm.sample", "s", 2, first)
    ours, first = cost(400, model=regression("Student-t", 2000, 5), predictive=pb.Semiparametric())
    x, y = simulate("Student-t", 10_000, 5)

    def loss(theta):
        errors = (y - theta[0] - x @ theta[2:]) / np.exp(theta[1])
        return 3 * np.log1p(errors**2 / 5).sum() + len(y) * theta[1]

    start = optimize.minimize(loss, np.zeros(7)).x
    peer = 1000 * best(lambda: optimize.minimize(loss, start + 0.02, tol=0.1))
    name = "one SciPy fit of the imputed rows"
    yield Row(
        "Semiparametric, Student-t", "n = 2,000, 5 slopes", ours, peer, name, PER_DRAW, 2, first
    )


def job_hierarchy():
    for groups in (100, 1000):
        model = hierarchy(groups)
        (peer, wall), (few, first) = nuts(model), cost(4000, model=model)
        further = (cost(20_000, model=model)[0] * 20_000 - few * 4000) / 16_000
        task, label = "Bootstrap of random intercepts", f"{groups:,} groups of 10"
        yield Row(f"{task}, after fitting", label, further, peer, "nutpie", "ms an effective draw")
        yield Row(f"{task}, whole call", label, 4 * few, wall, "pm.sample", "s", 2, first)


def job_mmd_bootstrap():
    y, z = gandk.observe(2048), special.ndtri((np.arange(512) + 0.5) / 512)

    def loss(theta, weights):
        x = gandk.quantile(z, *theta)
        cross, own = (np.exp(-0.5 * ((a[:, None] - x) / 0.15) ** 2).mean(axis=1) for a in (y, x))
        return own.mean() - 2 * weights @ cross

    weights = np.random.default_rng(0).dirichlet(np.ones(len(y)), 2)
    start = list(gandk.TRUTH.values())
    peer = (
        500 * timed(lambda: [optimize.minimize(loss, start, (w,), "L-BFGS-B") for w in weights])[0]
    )
    for label in ("in PyTensor", "as a black box"):
        with pm.Model() as model:
            if label == "in PyTensor":
                pm.CustomDist("y", *gandk.priors(), dist=gandk.written, observed=y)
            else:
                pm.Simulator("y", gandk.black_box, *gandk.priors(), observed=y)
        ours, first = cost(500, model=model, loss=pb.MMD(0.15, outliers=0.25))
        task, target = f"MMD posterior bootstrap, g-and-k {label}", round(peer / 12)
        yield Row(task, "n = 2,048, 500 draws", ours, peer, "a SciPy loop", PER_DRAW, target, first)


def job_workers():
    from distributed import Client, LocalCluster

    model, options = regression("Poisson", 20_000, 10), {"random_seed": 1, "progressbar": False}
    seconds, draws = [], []
    for count in (1, 2):
        settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
        with (
            LocalCluster(n_workers=count, **settings) as cluster,
            Client(cluster) as client,
            warnings.catch_warnings(action="ignore"),
        ):
            options["executor"] = client.get_executor()
            pb.sample_martingale(10, model=model, **options)  # the workers import and load
            wall, result = timed(lambda: pb.sample_martingale(4000, model=model, **options))
        seconds.append(wall)
        draws.append(result.posterior["b"].values)
    assert np.array_equal(*draws)
    size = "Poisson, n = 20,000, 16,000 draws"
    yield Row("Bootstrap on two Dask workers", size, *seconds[::-1], "one worker", "s", 1.7)
