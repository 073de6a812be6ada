"""Bayes, generalised and martingale posteriors from one PyMC model."""

import lazy_loader

from pymc_postbayes import _guard
from pymc_postbayes._version import __version__ as __version__

# The public names are listed in __init__.pyi; each module loads on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

_guard.install()
