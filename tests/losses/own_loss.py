"""The loss that the manual's page on extending shows."""

from dataclasses import dataclass

import pymc_postbayes as pb


@dataclass(frozen=True)
class SquaredError(pb.Loss):
    """Each row's squared distance from its distribution's mean."""

    def graph(self, law, values, weights):
        atoms = law.atoms()
        rows = (values - (atoms.nodes * atoms.masses).sum(axis=-1)) ** 2
        return pb.LossGraph((weights * rows).sum(), rows, additive=True)
