"""Where compiled kernels are kept between processes."""

import functools
import hashlib
import os
from pathlib import Path


@functools.cache
def source_digest() -> str:
    """A hash of every kernel source, because a kernel inlines callees from other files."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).resolve().parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def cache_directory() -> Path:
    """The folder for this version of the kernels. It may not exist, or be writable."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    root = os.environ.get("GPUKMEANS_CACHE_DIR") or Path(user_cache, "gpukmeans")
    return Path(root, source_digest())
