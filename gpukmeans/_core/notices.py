"""Warnings that point at the caller's line, however deep in the package they arise."""

import sys
import warnings

# NumPy's `errstate` wraps some of the package's functions.
OWN_FRAMES = ("gpukmeans.", "numpy.")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(OWN_FRAMES):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
