"""Weighted atoms as a histogram, whose CDF and quantiles have gradients.

Atoms that stand for a continuous law are spread evenly up to the midpoints between neighbours.
Other atoms stay points, which are bins of no width.
"""

import numpy as np

from pymc_postbayes._numerics.elementary import vectorized
from pymc_postbayes._numerics.sorting import order, take


@vectorized
def to_bins(
    nodes: np.ndarray, masses: np.ndarray, spread: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The sorting permutation, and the ascending bins' lower ends, upper ends and masses."""
    index = order(nodes)
    lower, upper = take(nodes, index), take(nodes, index)
    if spread and nodes.size > 1:
        for j in range(1, nodes.size):
            lower[j] = upper[j - 1] = 0.5 * (nodes[index[j - 1]] + nodes[index[j]])
        lower[0] += lower[0] - upper[0]
        upper[-1] += upper[-1] - lower[-1]
    return index, lower, upper, take(masses, index)


@vectorized
def from_bins(
    index: np.ndarray, d_lower: np.ndarray, d_upper: np.ndarray, d_ends: np.ndarray, spread: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Derivatives in the nodes and masses, from those in the bins' ends and the CDF at each top."""
    size = index.size
    d_nodes, d_masses = np.zeros(size), np.empty(size)
    running = 0.0
    for j in range(size - 1, -1, -1):
        running += d_ends[j]
        d_masses[index[j]] = running
        if not spread or size == 1:
            d_nodes[index[j]] = d_lower[j] + d_upper[j]
            continue
        # Each end lies half a gap from the node, and the outermost gaps are mirrored.
        below, above = (-0.5 if j == 0 else 0.5), (-0.5 if j == size - 1 else 0.5)
        d_nodes[index[j]] += (1 - below) * d_lower[j] + (1 - above) * d_upper[j]
        d_nodes[index[j - 1 if j else 1]] += below * d_lower[j]
        d_nodes[index[j + 1 if j < size - 1 else j - 1]] += above * d_upper[j]
    return d_nodes, d_masses
