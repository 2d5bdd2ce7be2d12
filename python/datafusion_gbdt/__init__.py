"""Gradient-boosted trees as Apache DataFusion SQL functions, on CPUs and GPUs.

`register` adds the functions to a session, `sql` runs every form of them, and `functions` builds calls for DataFrames.
"""

import logging

import datafusion

# FFI's structures change with DataFusion's major version, and reading the wrong ones would crash.
if not datafusion.__version__.startswith("55."):
    raise ImportError(f"datafusion_gbdt needs datafusion 55, not {datafusion.__version__}. Install 'datafusion==55.*'")

from . import functions
from ._model import Model
from ._session import register, sql

__all__ = ["Model", "functions", "register", "sql"]

logging.getLogger(__name__).addHandler(logging.NullHandler())
