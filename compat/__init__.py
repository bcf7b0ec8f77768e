"""Runs calls in R, through rpy2, and in ssppy, and compares the answers. See docs/migrating.md."""

import contextlib
import logging
import shutil

# R goes first: conda's R needs a newer C++ runtime than the system's, which NumPy would otherwise load.
if shutil.which("R"):
    logging.getLogger("rpy2").setLevel(logging.CRITICAL)
    with contextlib.suppress(ImportError, OSError):
        import rpy2.rinterface_lib.openrlib  # noqa: F401

from compat.calls import check, check_r_call

__all__ = ["check", "check_r_call"]
