"""One evaluation of each loss between samples, and one gradient of the unnormalised losses.

A quadratic peer is timed on at most 2,000 rows and scaled up.
"""

import timeit

import dcor
import numpy as np
import ot
import pymc as pm
import pytensor.tensor as pt
from scipy import stats
from scipy.spatial.distance import cdist

import pymc_postbayes as pb
from benchmarks.speed.harness import Row, timed


def milliseconds(function, *arguments):
    first = timed(lambda: function(*arguments))[0]
    count = max(1, int(0.03 / timed(lambda: function(*arguments))[0]))
    return 1000 * min(
        timeit.repeat(lambda: function(*arguments), number=count, repeat=3)
    ) / count, first


def table(x):
    return x.reshape(len(x), -1)


def scipy_mmd(x, y):
    pairs = ((x, x), (x, y), (y, y))
    own, cross, other = (
        np.exp(-0.5 * cdist(table(a), table(b), "sqeuclidean")).mean() for a, b in pairs
    )
    return own - 2 * cross + other


SLICES = pb.Wasserstein()._directions(np.eye(10))
LINE = {
    "KS": (pb.KS(), {"SciPy": lambda x, y: stats.ks_2samp(x, y, method="asymp")}),
    "CvM": (
        pb.CvM(),
        {"SciPy": lambda x, y: stats.cramervonmises_2samp(x, y, method="asymptotic")},
    ),
    "Wasserstein": (
        pb.Wasserstein(),
        {"SciPy": stats.wasserstein_distance, "POT": ot.wasserstein_1d},
    ),
    "Energy": (pb.Energy(), {"SciPy": stats.energy_distance}),
    "MMD": (pb.MMD(1), {"SciPy's cdist": scipy_mmd}),
    "KDE": (pb.KDE(), {"SciPy's gaussian_kde": lambda x, y: stats.gaussian_kde(y.T).logpdf(x.T)}),
}
SPACE = {
    "Wasserstein": (
        pb.Wasserstein(),
        {"POT": lambda x, y: ot.sliced_wasserstein_distance(x, y, n_projections=len(SLICES), p=1)},
    ),
    "Energy": (pb.Energy(), {"dcor": dcor.energy_distance}),
    "MMD": LINE["MMD"],
    "KDE": LINE["KDE"],
}
QUADRATIC = ("SciPy's cdist", "SciPy's gaussian_kde", "dcor")


def job_distances():
    for columns, losses, sizes in (((), LINE, (100, 100_000)), ((10,), SPACE, (100, 10_000))):
        for n in sizes:
            x, y = np.random.default_rng(n).normal(size=(2, n, *columns))
            for label, (loss, peers) in losses.items():
                found = {}
                for name, peer in peers.items():
                    rows = min(n, 2000) if name in QUADRATIC else n
                    found[name] = milliseconds(peer, x[:rows], y[:rows] + 0.1)[0] * (n / rows) ** 2
                name, (ours, first) = (
                    min(found, key=found.get),
                    milliseconds(loss.distance, x, y + 0.1),
                )
                size = f"n = m = {n:,}, {columns[0] if columns else 1}-d"
                yield Row(f"{label}.distance", size, ours, found[name], name, "ms", 2, first)


def gradient_cost(model):
    function = model.logp_dlogp_function(ravel_inputs=True, mode="NUMBA")
    function.set_extra_values({})
    point = np.concatenate([np.ravel(x) for x in model.initial_point().values()])
    compiled = function._pytensor_function
    shared = [x.storage[0] for x in compiled.input_storage[1:]]
    return milliseconds(compiled.vm.jit_fn, point, *shared)[0]  # as nutpie calls it


def job_unnormalised():
    rng = np.random.default_rng(0)
    x, counts = rng.normal(size=2000), rng.poisson(4, 2000)

    def normal(value, mean, precision):
        return -0.5 * precision * (value - mean) ** 2

    def conway_maxwell(value, rate, decay):
        return value * pt.log(rate) - decay * pt.gammaln(value + 1)

    with pm.Model() as ours:
        base = pm.CustomDist.dist(pm.Normal("mean"), pm.HalfNormal("precision"), logp=normal)
        pb.Generalized("y", base, loss=pb.KSD(1.0, robust=False), observed=x, learning_rate=1)
    with pm.Model() as peer:
        scores, gaps = pm.HalfNormal("precision") * (pm.Normal("mean") - x), x[:, None] - x
        kernel = (1 + gaps**2) ** -0.5
        stein = scores[:, None] * scores * kernel + (scores[:, None] - scores) * (gaps * kernel**3)
        pm.Potential("y", -stein.sum() / len(x))
    name = "the formula in PyTensor"
    yield Row(
        "KSD, a gradient", "n = 2,000", gradient_cost(ours), gradient_cost(peer), name, "ms", 10
    )

    with pm.Model() as ours:
        base = pm.CustomDist.dist(
            pm.HalfNormal("rate", 5), pm.HalfNormal("decay"), logp=conway_maxwell, dtype="int64"
        )
        pb.Generalized("y", base, loss=pb.DiscreteFisher(), observed=counts, learning_rate=1)
    with pm.Model() as peer:
        parameters = pm.HalfNormal("rate", 5), pm.HalfNormal("decay")
        below, here, above = (conway_maxwell(counts + k * 1.0, *parameters) for k in (-1, 0, 1))
        pm.Potential("y", -(pt.exp(2 * (below - here)) - 2 * pt.exp(here - above)).sum())
    yield Row(
        "DiscreteFisher, a gradient",
        "n = 2,000",
        gradient_cost(ours),
        gradient_cost(peer),
        name,
        "ms",
        10,
    )
