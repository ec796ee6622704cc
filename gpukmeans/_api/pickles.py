"""The migration of pickles from 0.1, such as a `KMeans` that joblib saved.

A pickle names the private module that held each class when it was made. When Python finds no such
module, this finder makes one that leads to those classes, and to nothing else.
"""

import importlib.abc
import pkgutil
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

import numpy as np

from gpukmeans._algorithms.scores.table import Scores

# For each module that 0.1's pickles name: its classes, and where they are now.
MIGRATIONS = {
    "gpukmeans._batch": {"Batch": "gpukmeans:Batch"},
    "gpukmeans._choice": {"Choice": "gpukmeans:Choice"},
    "gpukmeans._choose": {"Choice": "gpukmeans:Choice"},
    "gpukmeans._estimator": {"KMeans": "gpukmeans:KMeans"},
    "gpukmeans._result": {"Clustering": "gpukmeans:Clustering", "Step": "gpukmeans:Step"},
    "gpukmeans._scaling": {"Scaling": "gpukmeans:Scaling"},
    "gpukmeans._scores": {"Scores": f"{__name__}:_OldScores"},
    "gpukmeans.backends": {},
    "gpukmeans.backends.dispatch": {"Request": "gpukmeans._backends.plan:Request"},
}


class _OldScores(Scores):
    def __setstate__(self, old: dict[str, np.ndarray]) -> None:
        """Valleys were not measured. The score is what 0.1 ranked by, so `best_k` stays."""
        index = np.nan_to_num(old["calinski_harabasz"], posinf=np.inf).clip(0)
        index[old["gap"].argmax() + 1 :] = 0
        score = index * np.exp(np.nan_to_num(old["silhouette"])) * (index >= 0.92 * index.max())
        unknown = np.full(len(score), np.nan)
        vars(self).update({"valley": unknown, "p_value": unknown, "score": score} | old)
        object.__setattr__(self, "__class__", Scores)


class _PickleFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in MIGRATIONS else None

    def exec_module(self, module: ModuleType) -> None:
        for name, place in MIGRATIONS[module.__name__].items():
            setattr(module, name, pkgutil.resolve_name(place))


sys.meta_path.append(_PickleFinder())
