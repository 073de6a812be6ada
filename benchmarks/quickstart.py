"""The README's table and picture: ``python -m benchmarks.quickstart``."""

import pymc_postbayes as pb
from benchmarks.studies.output import write_figure
from examples.quickstart import model

if __name__ == "__main__":
    fits = pb.sample_all(model, random_seed=1, progressbar=False)
    print(pb.summary(fits, kind="stats", round_to=2))
    write_figure("quickstart", pb.plot_compare(fits))
