"""`KMeans`: the scikit-learn estimator. Importing this imports scikit-learn."""

import numbers
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from gpukmeans._algorithms.minibatch import cluster_weights, take_step
from gpukmeans._algorithms.solve import Config, Start, solve
from gpukmeans._backends.devices import surviving_late_failure
from gpukmeans._backends.plan import Request
from gpukmeans._core.metric import Metric, MetricName, as_metric
from gpukmeans._core.notices import warn
from gpukmeans._core.placement import device_of, to_host
from gpukmeans._core.problem import center_dtype
from gpukmeans._io import dask_arrays
from gpukmeans._io.arrays import Data, as_array, as_data
from gpukmeans._io.conversion import as_weights
from gpukmeans._io.dataframes import as_frame
from gpukmeans._io.sources import as_source
from gpukmeans._io.sparse import is_sparse
from gpukmeans._io.values import check_values
from .constraints import Constraints
from .fitting import as_clustering, open_checked, warn_of_too_few_rows
from .observers import observers_for
from .options import as_config, as_count, as_request, as_start
from .predictor import Predictor, own_centers, own_prices
from .reassigned import with_centers
from .repeated_calls import quickened
from .results import Clustering, Step
from .types import Backend, Init

# What `n_init="auto"` means for starts that are a matter of luck, as in scikit-learn.
RESTARTS = 10


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """Exact k-means, in place of `sklearn.cluster.KMeans`.

    Args:
        n_clusters: The number of clusters.
        init: "auto" for a start that needs no restarts, "k-means++", "random", an array of
            centres, or a function (X, n_clusters, random_state) that returns one.
        n_init: How many starts to try. "auto" is 10 for "random" or a function, and otherwise 1.
        max_iter: The most rounds in a run.
        tol: Stop once the centres' summed squared shift is at most this share of the mean column
            variance. At 0, run until no label changes.
        verbose: If true, print a line for each round.
        random_state: None, a seed, or a NumPy `RandomState` or `Generator`.
        copy_x: Has no effect: X is never changed.
        algorithm: "lloyd" or "elkan". Has no effect: both name the same answer.
        metric: "euclidean", "cosine" or "manhattan".
        min_size, max_size: Limits on each cluster's rows, or on its weight: a number, or one each.
        fixed: (m, n_features) centres that never move. They are the first m.
        backend: "auto", "cuda" (or "cuda:1"), "cpu" or "numpy".
        n_threads: The most CPU threads to use.

    Attributes:
        cluster_centers_: (n_clusters, n_features), in X's library and on its device.
        labels_: Each row's cluster, likewise. After `partial_fit`, those of the last batch.
        inertia_: The inertia of those rows.
        n_iter_: The rounds of the best run.
        n_steps_: The calls of `partial_fit` since the start.
        n_features_in_, feature_names_in_: As in scikit-learn.
        clustering_: The last `fit` as a `Clustering`, which has `nearest`, `members` and `save`.
            `partial_fit` brings it up to date with its batch, and it follows `cluster_centers_`.
    """

    cluster_centers_: Any
    _cluster_weights: np.ndarray
    min_size = max_size = fixed = None  # for pickles that lack them

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Init | Callable[..., Any] = "auto",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        metric: MetricName = "euclidean",
        min_size: Any = None,
        max_size: Any = None,
        fixed: Any = None,
        backend: Backend = "auto",
        n_threads: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.metric = metric
        self.min_size = min_size
        self.max_size = max_size
        self.fixed = fixed
        self.backend = backend
        self.n_threads = n_threads

    @surviving_late_failure
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster X from a fresh start. `y` is ignored."""
        config, request = self._config(), as_request(self.backend, self.n_threads)
        data = _as_data(X := _validated(X))
        if (n := data.rows.shape[0]) < config.k:
            raise ValueError(f"n_samples={n} should be >= n_clusters={config.k}.")
        problems = data.problems(_as_weights(sample_weight, n), config.k, as_metric(self.metric))
        constraints = Constraints(self.min_size, self.max_size, _dense(self.fixed))
        config = constraints.added_to(config, problems, data.columns)
        start = self._start(data, problems.metric, config, request)
        observers = observers_for(_print_round if self.verbose else None, data.home)
        dataset = open_checked(problems, data, request, config.passes_from(start, problems))
        solution = solve(dataset, config, start, observers)
        warn_of_too_few_rows(solution, problems, ConvergenceWarning)
        clustering = as_clustering(solution, dataset, data, request)
        # Last, so that a fit that fails leaves the one before it whole.
        validate_data(self, _header(X), reset=True, skip_check_array=True)
        self._keep(clustering, cluster_weights(solution.summary, problems.weights), steps=0)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Move each centre to the mean of all the rows that it has been given, this batch included.

        The first batch gets a whole `fit`, and so must have at least `n_clusters` rows.
        """
        if not (self.min_size is self.max_size is self.fixed is None):
            raise ValueError("partial_fit takes no min_size, max_size or fixed; call fit")
        if not self.__sklearn_is_fitted__():
            self.fit(X, sample_weight=sample_weight).n_steps_ = 1
            return self
        predictor, data = self._query(X)
        model = self.clustering_  # This puts the weights in the centres' present order.
        batch = predictor.open(data, _as_weights(sample_weight, data.rows.shape[0]), passes=2)
        check_values(batch, data.columns)
        solution, totals = take_step(batch, predictor.centers, self._cluster_weights)
        latest = as_clustering(solution, batch, data, model._request)
        clustering = replace(latest, n_iter=model.n_iter, columns=model.columns)
        self._keep(clustering, totals, self.n_steps_ + 1)
        return self

    def predict(self, X: Any) -> Any:
        """Each row's nearest centre, ties to the lowest; after limits, with prices added."""
        predictor, data = self._query(X)
        if vars(self)["clustering_"].prices is not None:
            # `clustering_` puts them in the centres' present order.
            prices = own_prices(self.clustering_.prices, len(predictor.centers))
            predictor = predictor._replace(prices=prices)
        return quickened(self, predictor, data).labels(data)

    def transform(self, X: Any) -> Any:
        """(n_samples, n_clusters) distances from each row to each centre, under `metric`."""
        predictor, data = self._query(X)
        dtype = np.result_type(center_dtype(data.rows), predictor.centers)
        return predictor.all_distances(data, dtype)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of X under the fitted centres, so that higher is better."""
        predictor, data = self._query(X)
        return -predictor.inertia(data, _as_weights(sample_weight, data.rows.shape[0]))

    @property
    def clustering_(self) -> Clustering:
        """Callers edit `cluster_centers_` or assign to it, most often to sort the clusters."""
        if not self.__sklearn_is_fitted__():
            raise AttributeError("clustering_ is set by fit")
        self.clustering_, self._cluster_weights = with_centers(
            vars(self)["clustering_"], self.cluster_centers_, self._cluster_weights
        )
        return vars(self)["clustering_"]

    @clustering_.setter
    def clustering_(self, clustering: Clustering) -> None:
        self.__dict__["clustering_"] = clustering

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "labels_" in state:
            state["labels_"] = dask_arrays.off_the_workers(state["labels_"])
        return state

    def _config(self) -> Config:
        k = as_count(self.n_clusters, "n_clusters")
        if self.algorithm not in ("lloyd", "elkan"):
            raise ValueError(f'algorithm must be "lloyd" or "elkan", but is {self.algorithm!r}')
        n_init, seed = self.n_init, self.random_state
        if n_init == "auto":
            by_luck = callable(self.init) or (isinstance(self.init, str) and self.init == "random")
            n_init = RESTARTS if by_luck else 1
        if not isinstance(seed, numbers.Integral | np.random.Generator):
            # None is NumPy's global state here, so that `np.random.seed` makes a script repeat.
            seed = check_random_state(seed).randint(2**63, dtype=np.int64)
        return as_config(k, self.max_iter, self.tol, n_init, seed)

    def _start(self, data: Data, metric: Metric, config: Config, request: Request) -> Start:
        init, shape = self.init, (config.k, data.rows.shape[1])
        if callable(init):
            state = np.random.RandomState(np.random.default_rng(config.rng).integers(2**32))
            rows = getattr(data.rows, "array", data.rows)  # the Dask array, if the rows are on Dask

            def draw() -> Start:
                drawn = as_array(
                    _dense(init(rows, config.k, random_state=state)), "init", data.columns
                )
                return as_start(drawn.rows, shape, data, metric, request)

            return draw
        if not isinstance(init, str) and config.n_init > 1:
            warn(f"init gives the centres, so n_init={config.n_init} is 1", RuntimeWarning)
        return as_start(_dense(init), shape, data, metric, request)

    def _keep(self, clustering: Any, weights: np.ndarray, steps: int) -> None:
        self.clustering_, self._cluster_weights, self.n_steps_ = clustering, weights, steps
        # A copy, so that `clustering_` can tell if the caller has edited it.
        centers, home, *_ = as_array(clustering.centers, "centers")
        self.cluster_centers_ = home.give_back_exactly(to_host(centers).copy())
        self.labels_ = clustering.labels
        self.inertia_, self.n_iter_ = clustering.inertia, clustering.n_iter

    def _query(self, X: Any) -> tuple[Predictor, Data]:
        """From the attributes as they stand, since callers assign to `cluster_centers_`."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        named = hasattr(self, "feature_names_in_")
        if named or not _is_plain(X) or X.shape[1] != getattr(self, "n_features_in_", None):
            validate_data(self, _header(X := _validated(X)), reset=False, skip_check_array=True)
        fitted = vars(self)["clustering_"]
        # scikit-learn checks the order of names only if they are strings.
        if fitted.columns is None and not _is_plain(X) and (frame := as_frame(X)) is not None:
            frame.check_in_order("X")
        data = _as_data(X, fitted.columns)
        centers = own_centers(self.cluster_centers_, data.rows.shape[1])
        request = as_request(self.backend, self.n_threads)
        return Predictor(centers, as_metric(fitted.metric), request), data

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_is_fitted__(self) -> bool:
        return "clustering_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _is_plain(X: Any) -> bool:
    """scikit-learn's checks would pass such rows, and take longer than a small call."""
    return type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype.kind in "biuf"


def _validated(X: Any) -> Any:
    """scikit-learn's checks and errors, but for what it would copy, move to the host or refuse."""
    if _is_plain(X):
        return X
    if isinstance(X, np.ndarray):
        is_ours = X.dtype.kind == "V" or np.ma.isMaskedArray(X)
    else:
        is_ours = hasattr(X, "__dlpack__") or device_of(X) is not None or as_frame(X) is not None
    if not (is_ours or dask_arrays.is_dask(X)):
        return check_array(X, accept_sparse="csr", ensure_all_finite=False, input_name="X")
    if len(X.shape) != 2:
        raise ValueError(f"Expected a 2D array, but X has shape {tuple(X.shape)}")
    return X


def _as_data(X: Any, columns: tuple[str, ...] | None = None) -> Data:
    """With no client, Dask's rows are fetched, as scikit-learn fetches them."""
    stays = dask_arrays.is_dask(X) and dask_arrays.current_client() is not None
    return as_source(X, columns=columns) if stays else as_data(X, columns=columns)


def _header(X: Any) -> Any:
    """What scikit-learn takes the names and the number of the columns from."""
    return X._meta if dask_arrays.is_dask(X) and not dask_arrays.is_dask_array(X) else X


def _as_weights(sample_weight: Any, n: int) -> np.ndarray | None:
    if isinstance(sample_weight, numbers.Real):
        sample_weight = np.full(n, sample_weight)
    return as_weights(sample_weight, n)


def _dense(centers: Any) -> Any:
    return centers.toarray() if is_sparse(centers) else centers


def _print_round(step: Step) -> None:
    print(f"Iteration {step.number}: {step.moved} rows moved")
