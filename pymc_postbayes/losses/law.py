"""The model's distribution, as a loss sees it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_postbayes._data import Sample


@dataclass(frozen=True)
class Atoms:
    """A distribution as m weighted points: quadrature nodes, its support, or simulations.

    Attributes
    ----------
    nodes
        Shape (m,) where all rows share one law and (n, m) where each has its own, with a last
        axis of columns for vector-valued rows.
    masses
        The shape of ``nodes`` without the columns. Gradients flow through both.
    ordered
        Whether the nodes ascend.
    even
        Whether they are also evenly spaced, with a step that may differ by row.
    independent
        Whether they are independent draws, whose pairs with themselves bias a double sum.
    """

    nodes: TensorVariable
    masses: TensorVariable
    ordered: bool = False
    even: bool = False
    independent: bool = False


class Law(ABC):
    """The distribution of the rows of one observed variable.

    Parameters
    ----------
    dist
        The PyMC distribution, of the observed variable's shape, over placeholder parameters.
    data
        Its rows. Entries of a table that are not vector-valued rows come flattened.
    shape
        The shape of the observed variable.
    nodes
        How many atoms to use, or None for the law's own first choice. Tuning doubles it until
        the loss's minimiser stays put.

    Attributes
    ----------
    identical
        Whether all rows share one law; if not, this is a regression.
    has_density
        Whether :meth:`logp` works.
    route
        How the atoms are made, for the record.
    inputs
        The model's graph behind each placeholder.
    used_atoms
        Whether a loss has asked for them. If none has, the route is a closed form.
    """

    identical: bool
    has_density: bool = False
    route: str

    def __init__(
        self, dist: TensorVariable, data: Sample, shape: tuple[int, ...], nodes: int | None = None
    ) -> None:
        self.dist, self.data, self.shape = dist, data, shape
        self._nodes = nodes
        self.used_atoms = False
        self.inputs: dict[Any, Any] = {}

    @property
    def family(self) -> Any:
        """The distribution's Op, for tests such as ``isinstance(law.family, pm.Normal)``."""
        return self.dist.owner.op

    @property
    def discrete(self) -> bool:
        return not self.dist.dtype.startswith("float")

    @property
    def columns(self) -> int | None:
        """The length of a vector-valued row, or None for scalar rows."""
        return self.data.values.shape[1] if self.data.values.ndim > 1 else None

    @property
    def nodes(self) -> int:
        """The number of atoms asked for."""
        return self._nodes or (128 if self.identical else 32)

    @property
    def params(self) -> list[TensorVariable]:
        """The family's parameters in PyMC's order; in a regression, each has an axis of rows.

        ``pm.Normal`` with vector-valued rows gives vectors of length ``columns``.
        """
        op, node = self.family, self.dist.owner
        batch = self.shape[: len(self.shape) - op.ndim_supp]
        rows = self.shape[:1] if self.columns else self.shape
        params = []
        for param, core in zip(op.dist_params(node), op.ndims_params, strict=True):
            param = pt.atleast_Nd(param, n=len(batch) + core)
            own = [param.shape[len(batch) + k] for k in range(core)]
            if self.identical:
                param = param[(0,) * len(rows)]
                spread = len(batch) > len(rows)
                params.append(pt.broadcast_to(param, batch[len(rows) :]) if spread else param)
            else:
                if any(param.type.broadcastable[: len(batch)]):
                    param = pt.broadcast_to(param, (*batch, *own))
                flat = len(rows) > 1
                params.append(param.reshape((int(np.prod(rows)), *own)) if flat else param)
        return params

    def atoms(self, *, local: bool = False) -> Atoms:
        """The law as weighted points.

        A loss that reads the density only within a bandwidth of each point passes ``local``. Far
        tails may then be left out, so that masses sum to a little under one, for even spacing.
        """
        self.used_atoms = True
        return self._atoms(local)

    @abstractmethod
    def _atoms(self, local: bool) -> Atoms: ...

    def logp(self, x: TensorVariable) -> TensorVariable:
        """The log-density at ``x``.

        In a regression ``x`` has shape (n,) or (n, k); with one law, any shape. Vector-valued
        rows add a last axis to ``x``, and none to the result.
        """
        raise ValueError(
            "it can be simulated but has no density. Use a loss between samples: "
            "MMD, Energy or Wasserstein."
        )

    def cdf(self, x: TensorVariable) -> TensorVariable | None:
        """The CDF at ``x``, or None where it has no exact form with a quick gradient."""
        return None

    def centre(self) -> TensorVariable:
        """A typical value of each row of a regression, to take residuals from."""
        atoms = self._atoms(False)
        masses = atoms.masses[..., None] if self.columns else atoms.masses
        return (atoms.nodes * masses).sum(axis=0 if self.identical else 1)
