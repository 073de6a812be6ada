"""Sphinx's settings. Each example is copied in as a notebook, and run."""

from pathlib import Path

import jupytext

import pymc_postbayes

project = "pymc-postbayes"
release = pymc_postbayes.__version__
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build", "tables"]
html_theme = "furo"
default_role = "code"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
napoleon_use_ivar = True
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 2
nb_execution_timeout = 600
nb_execution_raise_on_error = True
nb_execution_in_temp = True
nb_output_stderr = "remove"

NOTEBOOKS = Path(__file__).parent / "notebooks"
NOTEBOOKS.mkdir(exist_ok=True)
for script in (NOTEBOOKS.parents[1] / "examples").glob("*.py"):
    path = NOTEBOOKS / f"{script.stem}.ipynb"
    if not path.exists() or path.stat().st_mtime < script.stat().st_mtime:
        notebook = jupytext.read(script)
        notebook.metadata["kernelspec"] = {"name": "python3", "display_name": "Python 3"}
        jupytext.write(notebook, path)
