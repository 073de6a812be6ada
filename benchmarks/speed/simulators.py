"""The MMD posterior of the g-and-k distribution, beside PyMC's SMC-ABC and pyABC.

Every method gets the same priors, loss and rate, and the peers compute the loss with our kernel.
They simulate as many points as there are data, their default, which is cheaper than equal
accuracy would be: it widens their posterior by about 40%. Their particles count as independent
draws, as far as ArviZ's effective sample size or the importance weights say.
"""

import logging
import tempfile

import numpy as np
import pymc as pm

import pymc_postbayes as pb
from benchmarks import gandk
from benchmarks.speed.harness import CHAINS, QUIET, Row, effective, timed

LOSS, RATE = pb.MMD(bandwidth=1), 5
NAMES = list(gandk.TRUTH)


class Counted:
    """The black box, with a count of the points that it has made."""

    def __init__(self, hide=False):
        self.points, self.hide = 0, hide

    def __call__(self, rng, *args):
        # A generator of its own keeps the simulator's noise out of our hands.
        draws = gandk.black_box(np.random.Generator(rng.bit_generator) if self.hide else rng, *args)
        self.points += draws.size
        return draws


def ours(observed, simulator=None, **options):
    """Tuning, compilation from warm caches and sampling, all counted."""
    with pm.Model():
        if simulator is None:
            dist = pm.CustomDist.dist(*gandk.priors(), dist=gandk.written)
        else:
            dist = pm.Simulator.dist(simulator, *gandk.priors())
        pb.Generalized("y", dist, loss=LOSS, observed=observed, learning_rate=RATE)
        return pm.sample(**CHAINS | options)


def smc(observed, simulator, draws=200, repeats=1):
    def distance(epsilon, data, simulated):
        return np.array([-RATE * len(data) * LOSS.distance(data, simulated)])

    def repeated(rng, *args):
        *params, size = args
        return simulator(rng, *params, (repeats * size[-1],))

    with pm.Model():
        pm.Simulator("y", repeated, *gandk.priors(), distance=distance, observed=observed)
        return pm.sample_smc(draws, chains=2, compute_convergence_checks=False, **QUIET)


def abc(observed, budget):
    """pyABC's exact sampler for a noise kernel: simulated points for each effective draw."""
    import pyabc

    logging.getLogger("ABC").setLevel(logging.ERROR)
    rng, simulator = np.random.default_rng(1), Counted()
    tops = dict(zip(gandk.TRUTH, (10, 10, 4, 2), strict=True))
    run = pyabc.ABCSMC(
        lambda theta: {"y": simulator(rng, *(theta[name] for name in tops), len(observed))},
        pyabc.Distribution(**{name: pyabc.RV("uniform", 0, top) for name, top in tops.items()}),
        pyabc.distance.FunctionKernel(
            lambda x, x_0, t, par: -RATE * len(observed) * LOSS.distance(x_0["y"], x["y"]),
            ret_scale=pyabc.distance.SCALE_LOG,
        ),
        population_size=100,
        eps=pyabc.Temperature(),
        acceptor=pyabc.StochasticAcceptor(),
        sampler=pyabc.SingleCoreSampler(),
    )
    with tempfile.TemporaryDirectory() as folder:
        run.new(f"sqlite:///{folder}/abc.db", {"y": observed})
        # Stopping before it has cooled to the target can only flatter it.
        _, weights = run.run(max_total_nr_simulations=budget).get_distribution()
    return simulator.points * (weights**2).sum()


def job_gandk():
    seconds, points = "ms an effective draw", "points an effective draw"
    for n in (200, 2000):
        observed, size = gandk.observe(n), f"n = {n:,}"
        simulator = Counted()
        result = smc(observed, simulator)
        peer = 1000 * np.sum(result.sample_stats.attrs["_t_sampling"]) / effective(result, NAMES)
        peer_points = simulator.points / effective(result, NAMES)

        wall, result = timed(lambda observed=observed: ours(observed))
        cost = 1000 * result.posterior.attrs["sampling_time"] / effective(result, NAMES)
        first = wall - result.posterior.attrs["sampling_time"]
        yield Row("g-and-k in PyTensor, MMD", size, cost, peer, "SMC", seconds, 50, first)

        simulator = Counted()
        wall, result = timed(lambda x=observed, fn=simulator: ours(x, fn))
        cost = 1000 * wall / effective(result, NAMES)
        yield Row("g-and-k as a black box, MMD", size, cost, peer, "SMC", seconds, 10)

        task, cost = (
            "g-and-k as a black box, simulations",
            simulator.points / effective(result, NAMES),
        )
        yield Row(task, size, cost, peer_points, "SMC", points)
        if n == 200:
            yield Row(task, size, cost, abc(observed, 5000), "pyABC", points)
            simulator = Counted(hide=True)
            result = ours(observed, simulator, chains=2)
            cost = simulator.points / effective(result, NAMES)
            yield Row(f"{task}, noise not spread", size, cost, peer_points, "SMC", points)
