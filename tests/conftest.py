import logging
import os

from hypothesis import Phase, settings

# Tests run in parallel, and would otherwise oversubscribe the cores.
for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(name, "1")
os.environ.setdefault("MPLBACKEND", "Agg")
# Shrinking a failure would refit its model hundreds of times.
settings.register_profile("quick", phases=[Phase.explicit, Phase.generate])
settings.load_profile("quick")
logging.getLogger("pymc").setLevel(logging.ERROR)
