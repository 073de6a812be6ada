import logging
import os

# Tests run in parallel, and would otherwise oversubscribe the cores.
for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(name, "1")
os.environ.setdefault("MPLBACKEND", "Agg")
logging.getLogger("pymc").setLevel(logging.ERROR)
