"""The migration of pickles from 0.1, such as a `KMeans` that joblib saved.

A pickle names the private module that held each class when it was made. When Python finds no such
module, this finder makes one that leads to those classes, and to nothing else.
"""

import importlib.abc
import pkgutil
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

# For each module that 0.1's pickles name: its classes, and where they are now.
MIGRATIONS = {
    "gpukmeans._batch": (["Batch"], "gpukmeans"),
    "gpukmeans._choose": (["Choice"], "gpukmeans"),
    "gpukmeans._estimator": (["KMeans"], "gpukmeans"),
    "gpukmeans._result": (["Clustering", "Step"], "gpukmeans"),
    "gpukmeans._scaling": (["Scaling"], "gpukmeans"),
    "gpukmeans._scores": (["Scores"], "gpukmeans"),
    "gpukmeans.backends": ([], ""),
    "gpukmeans.backends.dispatch": (["Request"], "gpukmeans._backends.plan"),
}


class _PickleFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in MIGRATIONS else None

    def exec_module(self, module: ModuleType) -> None:
        names, home = MIGRATIONS[module.__name__]
        vars(module).update({name: pkgutil.resolve_name(f"{home}:{name}") for name in names})


sys.meta_path.append(_PickleFinder())
