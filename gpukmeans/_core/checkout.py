"""Finds `gpukmeans.kernels` in a clone that has no symbolic links.

Git for Windows checks out the link `gpukmeans/kernels` as a text file, unless told otherwise.
"""

import importlib.util
import sys
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]

if (_PACKAGE / "kernels").is_file():
    _spec = importlib.util.spec_from_file_location(
        "gpukmeans.kernels", _PACKAGE.parent / "kernels" / "__init__.py"
    )
    assert _spec is not None
    # The kernels' __init__.py holds only a docstring, so it need not be run.
    sys.modules[_spec.name] = importlib.util.module_from_spec(_spec)
    vars(sys.modules["gpukmeans"])["kernels"] = sys.modules[_spec.name]
