"""What simulating does to a posterior: ``python -m benchmarks.studies.simulators [STUDY ...]``."""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from scipy import special, stats

import pymc_postbayes as pb
from benchmarks import gandk
from benchmarks.speed.harness import CHAINS
from benchmarks.studies.output import write_figure, write_table

GRID = np.linspace(-0.6, 2.4, 151)
DATA = 1 + special.ndtri((np.arange(100) + 0.5) / 100)
COUNTS = np.array([30, 100, 300, 1000])


def slope(x, y):
    return f"{np.polyfit(np.log(x), np.log(np.abs(y)), 1)[0]:.2f}"


def sample(declare, loss, rate, count=None, draws=400):
    """Draws under the ideal target, or under the averaged one for ``count`` simulations."""
    with pm.Model() as model:
        declare()
    options = {"target": "averaged", "simulations": int(count)} if count else {}
    robust = pb.generalize(model, loss, learning_rate=rate, **options)
    return pm.sample(draws, tune=400, model=robust, **CHAINS | {"chains": 2}).posterior


def simulated_loss(noise):
    """n times the U-statistic of MMD(bandwidth=1) along the grid, less the data's own term."""
    places = np.linspace(-8, 10, 1801)
    embedding = np.exp(-0.5 * (places[:, None] - DATA) ** 2).mean(axis=1)
    own = (np.exp(-0.5 * (noise[:, None] - noise) ** 2).sum() - len(noise)) / (
        len(noise) * (len(noise) - 1)
    )
    return len(DATA) * (own - 2 * np.interp(GRID[:, None] + noise, places, embedding).mean(axis=1))


def normal():
    rng, log_prior = np.random.default_rng(0), stats.norm.logpdf(GRID)
    cross = np.exp(-0.25 * (GRID[:, None] - DATA) ** 2).mean(axis=1) / 2**0.5
    ideal = special.softmax(log_prior + 2 * len(DATA) * cross)
    figure, axes = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
    distances = {"frozen": [], "averaged": []}
    for k, m in enumerate(COUNTS):
        losses = np.array([simulated_loss(rng.standard_normal(m)) for _ in range(600_000 // m)])
        frozen = special.softmax(log_prior - losses, axis=1)
        averaged = special.softmax(log_prior + special.logsumexp(-losses, axis=0))
        for name, found in (("frozen", frozen), ("averaged", averaged)):
            distances[name].append(np.abs(found - ideal).sum(axis=-1).mean() / 2)
        axes[1].plot(GRID, averaged / 0.02, color=f"C{k}", label=f"m = {m}")
        if m in (30, 1000):
            axes[0].plot(GRID, frozen[:8].T / 0.02, color=f"C{k}", lw=0.7)
    for panel, title in zip(
        axes, ("Frozen: eight sets at m = 30 and 1,000", "Averaged"), strict=False
    ):
        panel.plot(GRID, ideal / 0.02, "k--", label="ideal")
        panel.set(title=title, xlabel="theta", ylabel="density", xlim=(0.1, 1.8))
        panel.legend()
    for (name, found), mark in zip(distances.items(), ("s-", "o-"), strict=True):
        axes[2].loglog(COUNTS, found, mark, color="0.2", label=name)
    axes[2].set(title="Distance from the ideal", xlabel="simulations, m", ylabel="total variation")
    axes[2].legend()
    write_figure("study-normal", figure)
    theory = {"frozen": "-0.5", "averaged": "-1"}
    rows = [
        [f"Distance of the {x} posterior", slope(COUNTS, y), theory[x]]
        for x, y in distances.items()
    ]
    write_table("study-normal", ["Quantity", "Fitted power of m", "Theory"], rows + estimators(rng))


def estimators(rng):
    """The rates of each estimator's bias and variance, at a theta that is 0.5 from the truth."""
    exact, rows = 1.5 + special.ndtri((np.arange(200_000) + 0.5) / 200_000), []
    losses = {
        "MMD with the diagonal": (pb.MMD(1), "-1"),
        "Wasserstein": (pb.Wasserstein(), "-0.5 or faster"),
        "KS": (pb.KS(), "-0.5 or faster"),
        "CvM": (pb.CvM(), "-1"),
        "KDE": (pb.KDE(), "-0.4 in the limit"),
    }
    for name, (loss, theory) in losses.items():
        found = np.array(
            [
                [loss.distance(DATA, 1.5 + rng.standard_normal(m)) for _ in range(20 * m)]
                for m in COUNTS[:3]
            ],
            dtype=object,
        )
        limit = (
            -stats.norm.logpdf(DATA, 1.5).mean() if name == "KDE" else loss.distance(DATA, exact)
        )
        rows.append(
            [f"Bias of {name}", slope(COUNTS[:3], [np.mean(x) - limit for x in found]), theory]
        )
        rows.append([f"Variance of {name}", slope(COUNTS[:3], [np.var(x) for x in found]), "-1"])
    return rows


def g_and_k():
    losses = {
        "MMD": lambda n: (pb.MMD(1), 5),
        "KDE": lambda n: (pb.KDE(), 1),
        "Wasserstein": lambda n: (pb.Wasserstein(), 1 / n**0.5),
        "KS": lambda n: (pb.KS(), 8 / n**0.5),
        "CvM": lambda n: (pb.CvM(), 40),
    }

    def width(n, choose, count=None):
        def declare():
            pm.Simulator("y", gandk.black_box, *gandk.priors(), observed=gandk.observe(n))

        return float(sample(declare, *choose(n), count)["A"].std())

    sizes, counts, rows = [50, 200, 800], [200, 400, 800], []
    figure, axes = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained", sharey=True)
    for name, choose in losses.items():
        by_n, by_m = [width(n, choose) for n in sizes], [width(200, choose, m) for m in counts]
        axes[0].loglog(sizes, by_n, "o-", label=name)
        axes[1].loglog(counts, by_m, "o-")
        rows.append([name, slope(sizes, by_n), *(f"{x / by_n[1]:.2f}" for x in by_m)])
    axes[0].set(title="Ideal posterior", xlabel="observations, n", ylabel="posterior sd of A")
    axes[1].set(title="Averaged posterior, n = 200", xlabel="simulations, m")
    for panel, ticks in zip(axes, (sizes, counts), strict=True):
        panel.minorticks_off()
        panel.set_xticks(ticks, map(str, ticks))
        panel.set_yticks([0.02, 0.05, 0.1, 0.2], ["0.02", "0.05", "0.1", "0.2"])
    figure.legend(loc="outside right upper")
    write_figure("study-gandk", figure)
    header = ["Loss", "Fitted power of n (theory: -0.5)", *(f"Widening at m = {m}" for m in counts)]
    write_table("study-gandk", header, rows)


def t_copula(rng, rho, size):
    z = rng.standard_normal(size)
    z[..., 1] = rho * z[..., 0] + np.sqrt(1 - rho**2) * z[..., 1]
    return special.stdtr(10, z / np.sqrt(rng.chisquare(10, (*size[:-1], 1)) / 10))


def copula():
    observed = t_copula(np.random.default_rng(0), -0.1, (200, 2))

    def declare():
        pm.Simulator("y", t_copula, pm.Uniform("rho", -1, 1), observed=observed)

    counts = [50, 100, 200, 400]
    ideal, *found = (
        sample(declare, pb.MMD(0.25), 8, m, 1500)["rho"].values.ravel() for m in [None, *counts]
    )
    figure, panel = plt.subplots(figsize=(6.5, 3.6), layout="constrained")
    grid = np.linspace(-0.6, 0.4, 200)
    for m, draws in zip(counts, found, strict=True):
        panel.plot(grid, stats.gaussian_kde(draws)(grid), label=f"averaged, m = {m}")
    panel.plot(grid, stats.gaussian_kde(ideal)(grid), "k--", label="ideal")
    panel.axvline(-0.1, color="0.6", lw=1, label="truth")
    panel.set(xlabel="correlation", ylabel="density")
    panel.legend()
    write_figure("study-copula", figure)
    excess = [x.var() / ideal.var() - 1 for x in found]
    rows = [
        [m, f"{x.mean():.3f}", f"{x.std():.3f}"]
        for m, x in zip([*counts, "ideal"], [*found, ideal], strict=True)
    ]
    rows.append(
        ["Fitted power of m in the excess variance (theory: -1)", "", slope(counts, excess)]
    )
    write_table("study-copula", ["m", "Mean", "Sd"], rows)


if __name__ == "__main__":
    studies = {x.__name__: x for x in (normal, g_and_k, copula)}
    for name in sys.argv[1:] or studies:
        studies[name]()
