"""Each library's Lloyd fit from given centres, and its labels for those centres.

`xp` is the array library for plain array code: CuPy on a card, and NumPy in a toy run. X and the
centres come in that library, as (problems, rows, d). Labels are those of the first problem.
"""

import importlib.util
import sys
from abc import ABC, abstractmethod
from collections import Counter
from types import ModuleType
from typing import Any

import numpy as np

import gpukmeans
from gpukmeans._backends.factory import open_dataset
from gpukmeans._backends.plan import Request
from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import Problems, center_dtype


class Contender(ABC):
    """Holds X where the library wants it, so that no timing includes the upload."""

    module: str
    takes_batches = False

    @abstractmethod
    def __init__(self, X: Any, init: Any, xp: ModuleType) -> None: ...

    @abstractmethod
    def fit(self, rounds: int) -> int:
        """Returns the rounds run."""

    @abstractmethod
    def labels(self) -> np.ndarray: ...

    @classmethod
    def installed(cls) -> bool:
        return importlib.util.find_spec(cls.module) is not None


class GpuKmeans(Contender):
    module, takes_batches = "gpukmeans", True

    def __init__(self, X: Any, init: Any, xp: ModuleType) -> None:
        self._X, self._init = map(sys.modules["cupy"].asarray, (X, init))

    def fit(self, rounds: int) -> int:
        X, init, k = self._X, self._init, self._init.shape[1]
        if len(X) > 1:
            return int(gpukmeans.fit_batch(X, k, init, max_iter=rounds).n_iter.max())
        return gpukmeans.fit(X[0], k, init[0], max_iter=rounds).n_iter

    def rows_listed(self, rounds: int) -> Counter[str]:
        """How many rows each kernel of the assignment passed on, and how many moved, in all."""
        (count, n, d), k = self._X.shape, self._init.shape[1]
        rows, edges = self._X.reshape(-1, d), np.arange(count + 1) * n
        problems = Problems(rows, None, edges, k, center_dtype(rows))
        dataset: Any = open_dataset(problems, Request("cuda", None), rounds)
        updater = dataset.assigner.start(self._init)
        totals, running = Counter[str](), np.ones(count, bool)
        for _ in range(rounds):
            dataset.assigner.assign(running)
            totals.update(dataset.assigner.labelling.rows_listed())
            totals["moved"] += int(updater.update(running).moved.sum())
        return totals

    def labels(self) -> np.ndarray:
        centers = self._init[0]
        return gpukmeans.fit(centers, len(centers), centers).predict(self._X[0]).get()


class FlashLib(Contender):
    module, takes_batches = "flashlib", True

    def __init__(self, X: Any, init: Any, xp: ModuleType) -> None:
        import torch

        self._X, self._init = map(torch.from_dlpack, (X, init))

    def _function(self) -> Any:
        from flashlib import flash_kmeans

        return flash_kmeans

    def _run(self, rounds: int) -> tuple[Any, Any, int]:
        # The clone is needed: FlashLib writes later rounds' centres over the ones it was given.
        k, init = self._init.shape[1], self._init.clone()
        return self._function()(self._X, k, max_iters=rounds, tol=0.0, init_centroids=init)

    def fit(self, rounds: int) -> int:
        return self._run(rounds)[2]

    def labels(self) -> np.ndarray:
        """They belong to the centres before the last update."""
        return self._run(1)[0][0].cpu().numpy()


class FlashKmeans(FlashLib):
    module = "flash_kmeans"

    def _function(self) -> Any:
        # The package's own name for it falls back to plain PyTorch without a word.
        from flash_kmeans.kmeans_triton_impl import batch_kmeans_Euclid

        return batch_kmeans_Euclid


class CuMl(Contender):
    """It takes no float16."""

    module = "cuml"

    def __init__(self, X: Any, init: Any, xp: ModuleType) -> None:
        self._X, self._init = X[0].astype(np.float32), init[0].astype(np.float32)

    def _fitted(self, X: Any, rounds: int) -> Any:
        from cuml.cluster import KMeans

        options = {"n_init": 1, "max_iter": rounds, "tol": 1e-30}  # It refuses a tol of 0.
        return KMeans(n_clusters=len(self._init), init=self._init.copy(), **options).fit(X)

    def fit(self, rounds: int) -> int:
        return int(self._fitted(self._X, rounds).n_iter_)

    def labels(self) -> np.ndarray:
        return self._fitted(self._init, 1).predict(self._X).get()


class Faiss(Contender):
    """Its k-means takes float32 on the host, so its times do include uploads."""

    module = "faiss"

    def __init__(self, X: Any, init: Any, xp: ModuleType) -> None:
        import faiss

        self._faiss, self._on_gpu = faiss, xp is not np
        if self._on_gpu and not faiss.get_num_gpus():
            raise ImportError("this FAISS has no GPU support")
        self._X, self._init = (to_host(array[0]).astype(np.float32) for array in (X, init))

    def fit(self, rounds: int) -> int:
        (k, d), n = self._init.shape, len(self._X)
        every_row = {"min_points_per_centroid": 1, "max_points_per_centroid": n // k + 1}
        model = self._faiss.Kmeans(d, k, niter=rounds, gpu=int(self._on_gpu), **every_row)
        model.train(self._X, init_centroids=self._init)
        return len(model.iteration_stats or ())

    def labels(self) -> np.ndarray:
        index: Any = self._faiss.IndexFlatL2(self._init.shape[1])
        if self._on_gpu:
            index = self._faiss.index_cpu_to_all_gpus(index, ngpu=1)
        index.add(self._init)
        return index.search(self._X, 1)[1][:, 0]


class PlainCuPy(Contender):
    """A matrix product and an argmin, in blocks of rows."""

    module = "numpy"
    BLOCK_SCORES = 1 << 27

    def __init__(self, X: Any, init: Any, xp: ModuleType) -> None:
        self._xp, self._X, self._init = xp, X[0], init[0].astype(np.float32)

    def _round(self, centers: Any) -> tuple[Any, Any]:
        xp, k, step = self._xp, len(centers), self.BLOCK_SCORES // max(centers.shape)
        halves, transposed = xp.square(centers).sum(axis=1) / 2, centers.T.astype(self._X.dtype)
        labels, sums = xp.empty(len(self._X), np.int64), xp.zeros_like(centers)
        for start in range(0, len(self._X), step):
            rows = self._X[start : start + step]
            labels[start : start + step] = own = (halves - rows @ transposed).argmin(axis=1)
            xp.add.at(sums, own, rows.astype(np.float32, copy=False))
        sizes = xp.bincount(labels, minlength=k).astype(np.float32)[:, None]
        return labels, xp.where(sizes > 0, sums / xp.maximum(sizes, 1), centers)

    def fit(self, rounds: int) -> int:
        centers = self._init
        for _ in range(rounds):
            _, centers = self._round(centers)
        return rounds

    def labels(self) -> np.ndarray:
        return to_host(self._round(self._init)[0])


OURS = "gpukmeans"
CONTENDERS: dict[str, type[Contender]] = {
    OURS: GpuKmeans,
    "FlashLib": FlashLib,
    "flash-kmeans": FlashKmeans,
    "cuML": CuMl,
    "FAISS": Faiss,
    "plain CuPy": PlainCuPy,
}
