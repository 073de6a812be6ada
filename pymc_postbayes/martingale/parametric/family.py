"""An observed variable's distribution at many parameter vectors: to simulate, and to integrate."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pytensor.graph.replace import vectorize_graph

from pymc_postbayes._data import Array, Sample
from pymc_postbayes._gradient import stabilized
from pymc_postbayes._model import Parameters, quick_function
from pymc_postbayes.generalized.simulation.caller import Simulator, simulator_for
from pymc_postbayes.generalized.simulation.laws import has_density
from pymc_postbayes.generalized.target import OverDraws
from pymc_postbayes.generalized.template import without_draws
from pymc_postbayes.generalized.term import Term
from pymc_postbayes.losses.quadrature import DensityLaw
from pymc_postbayes.predictives.base import Population, Request, joined
from pymc_postbayes.predictives.bootstrap import Dirichlet

_CELLS_IN_CACHE = 2**16
_MOST_QUADRATURE_ROWS = 100_000
_MOST_VALUES = 20_000_000
# Values for each observation, in a sample that stands for a distribution. Its noise adds 2.5% to
# a posterior sd where the simulator's random numbers cannot be stratified.
VALUES_AN_OBSERVATION = 20


@dataclass(frozen=True, eq=False)
class Family:
    """The distribution of ``term``'s rows.

    Integrals over it are sums over cells, of shape (laws, nodes): there is one law where the rows
    share it, and else one for each row. ``refinement`` multiplies the usual number of nodes.
    """

    parameters: Parameters
    term: Term
    refinement: int = 1

    @classmethod
    def of_all(cls, predictive: object, subject: Any) -> list["Family"]:
        """One for each observed variable, or a refusal."""
        name = type(predictive).__name__
        for term in subject.terms:
            if term.template is None:
                raise ValueError(
                    f"{name} simulates new rows, but {term.name!r} is a LossPotential, which has "
                    "no distribution. Use BayesianBootstrap."
                )
            if not term.independent:
                raise ValueError(
                    f"The rows of {term.name!r} depend on one another, so {name} cannot draw one "
                    "more. Use pm.sample and pm.sample_posterior_predictive."
                )
        return [cls(subject.parameters, term) for term in subject.terms]

    @property
    def data(self) -> Sample:
        return self.term.data

    @property
    def has_density(self) -> bool:
        return has_density(self.law.dist)

    @cached_property
    def law(self) -> DensityLaw:
        assert self.term.template is not None
        dist, shape = self.term.template.dist, self.term.observed.shape
        nodes = 64 if DensityLaw(dist, self.data, shape).identical else 32
        return DensityLaw(dist, self.data, shape, nodes * self.refinement)

    @cached_property
    def identical(self) -> bool:
        return self.law.identical if self.has_density else not self._simulator[0].per_row

    @property
    def frequencies(self) -> Array:
        """The observations that each law has."""
        return np.array([self.data.size]) if self.identical else self.data.weights

    @property
    def by_quadrature(self) -> bool:
        written = isinstance(self.law.family, CustomSymbolicDistRV)
        large = len(self.frequencies) > _MOST_QUADRATURE_ROWS
        return not (written or large or self.law.columns)

    def cells(self, thetas: Array, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        """Values and their chances, (draws, laws, nodes); about ``count`` if they are simulated."""
        laws = len(self.frequencies)
        if self.by_quadrature:
            values, masses = (x.reshape(len(thetas), laws, -1) for x in self._atoms(thetas))
            return values, np.nan_to_num(masses)
        nodes = max(4, count // laws)
        drawn = np.array([self._draw(x, rng, nodes, even=True) for x in self._inputs(thetas)])
        return drawn.swapaxes(1, 2), np.full((len(thetas), laws, nodes), 1 / nodes)

    def logp(self, thetas: Array, values: Array) -> Array:
        """At ``thetas`` (draws, points, size), each draw's cells: (draws, points, laws, nodes)."""
        found = np.empty((*thetas.shape[:2], *values.shape[1:3]))
        given = values if self.identical else values[:, None]
        step = max(1, _CELLS_IN_CACHE // values.size)
        for at in (slice(i, i + step) for i in range(0, thetas.shape[1], step)):
            logs = self._logp(thetas[:, at], given)
            found[:, at] = logs[:, :, None] if self.identical else logs
        return found

    def observed_logp(self, thetas: Array) -> Array:
        """The log-density of each observed row, of shape (points, rows)."""
        values = np.expand_dims(self.data.values, (0, 1) if self.identical else (0, 2))
        return self.logp(thetas[None], values).reshape(len(thetas), -1)

    def replicates(self, theta: Array, rng: np.random.Generator, count: int) -> Array:
        """``count`` values for each law, of shape (count, laws[, columns])."""
        return self._draw(next(self._inputs(theta[None])), rng, count)

    def impute(
        self, thetas: Array, shares: Array, count: int, rng: np.random.Generator
    ) -> tuple[Array, np.ndarray]:
        """``count`` values at each of ``thetas``, and their rows, drawn with these ``shares``."""
        rows = np.array([rng.choice(len(p), count, p=p) for p in shares])
        values = np.empty((len(thetas), count, *self.data.values.shape[1:]))
        for draw, inputs in enumerate(self._inputs(thetas) if count else ()):
            if self.identical:  # shuffled, since a simulator may return its rows in order
                values[draw] = rng.permutation(self._draw(inputs, rng, count)[:, 0])
            else:
                repeat = _occurrence(rows[draw])
                values[draw] = self._draw(inputs, rng, repeat.max() + 1)[repeat, rows[draw]]
        return values, rows

    @property
    def limit_nodes(self) -> int:
        """The values for each law in :meth:`limit`."""
        wanted = max(2000, VALUES_AN_OBSERVATION * self.data.size)
        return int(np.ceil(wanted / len(self.frequencies)))

    def limit(self, thetas: Array, shares: Array, rng: np.random.Generator) -> Population:
        """The distributions themselves, with the rows' covariates in these ``shares``."""
        nodes, rows = self.limit_nodes, np.arange(len(self.frequencies))
        values = np.array([self._draw(x, rng, nodes, even=True) for x in self._inputs(thetas)])
        values = values.reshape(len(thetas), -1, *values.shape[3:])
        if self.identical:
            weights = np.full(values.shape[:2], 1 / nodes)
            return Population(weights, values)
        return Population(np.tile(shares / nodes, nodes), values, np.tile(rows, nodes))

    def on_vector(self, graphs: Sequence[Any]) -> list[Any]:
        """Graphs made from ``law``, as functions of the parameter vector."""
        graphs = self.term.on_model(without_draws(list(graphs)))
        return [stabilized(x) for x in self.parameters.express(graphs)]

    def _draw(self, inputs: Any, rng: np.random.Generator, count: int, even: bool = False) -> Array:
        simulator = self._simulator[0]
        simulator.per_row = not self.identical
        if self._resizable and not (even and simulator.habits(inputs).resizable):
            return simulator.dataset(inputs, rng, int(count))[:, None]
        drawn = simulator.draw(inputs, rng, int(count), even=even)
        return drawn[:, None] if self.identical else drawn

    @cached_property
    def _resizable(self) -> bool:
        """Whether this is one of PyMC's own distributions, which draws any number of rows."""
        own = not isinstance(self.law.family, CustomDistRV | CustomSymbolicDistRV)
        by_rows = self.data.values.shape == self.term.observed.shape
        return own and by_rows and self.has_density and self.identical

    def _inputs(self, thetas: Array) -> Iterator[Any]:
        for _, values in self._simulator[1].batches(thetas):
            yield from zip(*values, strict=True)

    @cached_property
    def _simulator(self) -> tuple[Simulator, OverDraws]:
        shape, event = self.term.observed.shape, self.data.values.shape[1:]
        simulator, inputs = simulator_for(self.law.dist, shape, self.term.name, event)
        cells = self.data.values.size if simulator.per_row else 1
        return simulator, OverDraws(self.parameters.vector, self.on_vector(inputs), cells=cells)

    @cached_property
    def _atoms(self) -> OverDraws:
        atoms = self.law.atoms()
        graphs = self.on_vector([atoms.nodes, atoms.masses])
        return OverDraws(self.parameters.vector, graphs, cells=len(self.frequencies) * 32)

    @cached_property
    def _logp(self) -> Callable[[Array, Array], Array]:
        core = (None,) * (1 if self.identical else 2) + self.data.values.shape[1:]
        vector, values = self.parameters.vector, pt.tensor(dtype="float64", shape=core)
        [logp] = self.on_vector([self.law.logp(values)])
        stacks = {
            vector: pt.tensor(dtype="float64", shape=(None, None, self.parameters.size)),
            values: pt.tensor(dtype="float64", shape=(None, 1, *core)),
        }
        return quick_function(list(stacks.values()), vectorize_graph(logp, stacks))

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_logp"}


class Imputer:
    """Fills the populations of a request with independent values, at each draw's parameters.

    Covariates come from Pólya's urn.
    """

    def __init__(self, predictive: object, request: Request, theta: Array, *, limit: bool) -> None:
        """``theta`` is a typical draw; ``limit`` says whether an infinite population is wanted."""
        self.family, self.steps, self.limit = only_family(predictive, request), request.steps, limit
        self.kept = int(max([step for step in self.steps if step < np.inf], default=0))
        data, family = self.family.data, self.family
        in_limit = limit and self.steps[-1] == np.inf
        atoms = (
            len(data.values) + self.kept + in_limit * family.limit_nodes * len(family.frequencies)
        )
        self.cells = atoms * data.values[0].size
        check_size(predictive, self.cells)
        self.urn = Dirichlet(data.weights)
        family.replicates(theta, np.random.default_rng(0), 1)  # a bad simulator fails here

    def populations(self, thetas: Array, rng: np.random.Generator) -> Iterator[Population | None]:
        family, shares = self.family, self.urn.draw(rng, len(thetas))
        values, rows = family.impute(thetas, shares, self.kept, rng)
        for step in self.steps:
            if step < np.inf:
                places = None if family.identical else rows[:, : int(step)]
                yield joined(family.data, values[:, : int(step)], places)
            else:
                yield family.limit(thetas, shares, rng) if self.limit else None


def only_family(predictive: object, request: Request) -> Family:
    """The family whose rows make up the population."""
    families = Family.of_all(predictive, request.subject)
    if len(families) > 1:
        raise ValueError(
            f"For this, {type(predictive).__name__} must impute one population, but the model has "
            f"the observed variables {[x.term.name for x in families]}. Use BayesianBootstrap."
        )
    if request.covariates is not None and families[0].identical:
        raise ValueError(
            f"The model draws {families[0].term.name!r} without regard to `covariates`. Leave "
            "them out, or write the model as a regression."
        )
    return families[0]


def check_size(predictive: object, values: float) -> None:
    if values > _MOST_VALUES:
        raise ValueError(
            f"{type(predictive).__name__} would simulate {values:,.0f} values for each draw, and "
            f"takes up to {_MOST_VALUES:,}. Leave out `population`, `paths` and `statistics`, or "
            "use BayesianBootstrap."
        )


def _occurrence(labels: np.ndarray) -> np.ndarray:
    """How often each label has come before."""
    order, found = np.argsort(labels, kind="stable"), np.empty_like(labels)
    found[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return found
