"""Kernel expectations in a regression whose rows are one law, shifted.

The residuals then share that law, and one set of quadrature nodes serves them all.
"""

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pytensor.tensor import TensorVariable

from pymc_postbayes._numerics import embedding
from pymc_postbayes._numerics.radial import GAUSSIAN
from pymc_postbayes._ops import kernel_op
from pymc_postbayes.losses.inputs import shared_parameter
from pymc_postbayes.losses.law import Law
from pymc_postbayes.losses.normal_scores import Scores
from pymc_postbayes.losses.quadrature import DensityLaw

# Where the location stands among each family's parameters.
_LOCATIONS = {
    pm.AsymmetricLaplace: 2,
    pm.Cauchy: 0,
    pm.ExGaussian: 0,
    pm.Gumbel: 0,
    pm.Laplace: 0,
    pm.Logistic: 0,
    pm.Moyal: 0,
    pm.SkewNormal: 0,
    pm.SkewStudentT: 2,
    pm.StudentT: 1,
}


def location_index(law: Law) -> int | None:
    """The place of the location among the parameters, if rows differ in that alone."""
    index = next((k for family, k in _LOCATIONS.items() if isinstance(law.family, family)), None)
    if index is None or not isinstance(law, DensityLaw):
        return None
    others = set(range(len(law.family.ndims_params))) - {index}
    return index if all(shared_parameter(law, k) is not None for k in others) else None


def shifted_scores(
    kind: int, law: Law, values: TensorVariable, weights: TensorVariable, width: TensorVariable
) -> Scores:
    """Scores of a law that has a `location_index`."""
    index, node = location_index(law), law.dist.owner
    inputs = list(node.inputs)
    for k in range(len(law.family.ndims_params)):  # the parameters follow the seed and the size
        shared = pt.zeros((), inputs[k + 2].dtype) if k == index else shared_parameter(law, k)
        inputs[k + 2] = pt.atleast_Nd(shared, n=inputs[k + 2].ndim)
    if isinstance(law.family, SymbolicRandomVariable):
        dist = law.family.rv_op(*inputs[2:], size=law.shape)
    else:
        dist = law.family.make_node(inputs[0], law.shape, *inputs[2:]).default_output()
    atoms = DensityLaw(dist, law.data, law.shape, 8 * law.nodes).atoms(local=kind == GAUSSIAN)
    law.used_atoms = True
    nodes, masses = atoms.nodes / width, atoms.masses
    residuals = (values - law.params[index]) / width  # type: ignore[index]
    total = kernel_op(embedding.shifted_scores, nodes, masses, residuals, weights, kind, wrt=3)
    own = kernel_op(embedding.line_own, nodes, masses, kind, wrt=2)
    cross = kernel_op(embedding.line_cross, residuals, nodes, masses, kind, rowwise=True)
    return Scores(cross, own, total, own * weights.sum(), smooth=False)
