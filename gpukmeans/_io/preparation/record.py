"""Rows as they are read, and what a model keeps of how they were prepared."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

import numpy as np

from ..arrays import Data
from ..dataframes import Names
from ..scaling import Scaling

if TYPE_CHECKING:  # It imports Arrow.
    from ..tables.features import Features

Missing = Literal["error", "skip", "mean"]
# For each text column, the values that have a one-hot column, commonest first.
Categories = dict[str, tuple[str, ...]]


class RawRows(NamedTuple):
    """The chosen columns of X, before anything is imputed, encoded or scaled.

    Attributes:
        data: Each row's numbers, and then a code for each of its text columns. NaN is missing.
            Its `columns` name the numbers.
        values: For each text column, the value that each code stands for. Code -1 is any other.
        features: How they were read, if X was tables. Then incomplete rows are already skipped.
    """

    data: Data
    values: dict[str, list[str]]
    features: "Features | None" = None


class Preparation(NamedTuple):
    """A model has each of these as an attribute; `Clustering` says what they hold.

    A row is one-hot encoded, then imputed, then scaled. Its numbers come first, and then each text
    column's categories.
    """

    columns: Names = None
    scaling: Scaling | None = None
    missing: Missing = "error"
    imputed: np.ndarray | None = None
    categories: Categories | None = None

    @classmethod
    def of(cls, model: Any) -> "Preparation":
        return cls(*[getattr(model, name) for name in cls._fields])

    @property
    def one_hot_width(self) -> int:
        return sum(map(len, self.categories.values())) if self.categories else 0

    def check(self, d: int) -> None:
        """Against centres of d columns, since a model may be edited, or come from a file."""
        if self.columns is not None and (
            len(self.columns) != d or not all(isinstance(name, str) for name in self.columns)
        ):
            raise ValueError(f"columns must be {d} names, but is {self.columns!r:.200}")
        if self.scaling is not None and len(self.scaling.scales) != d:
            raise ValueError(f"scaling has {len(self.scaling.scales)} columns, and the centres {d}")
        if as_missing(self.missing) == "mean":
            imputed = np.asarray(self.imputed, np.float64)
            if imputed.shape != (d,) or not np.isfinite(imputed).all():
                raise ValueError(f'missing="mean" needs {d} finite imputed values')
        elif self.imputed is not None:
            raise ValueError('imputed values need missing="mean"')
        if self.categories:
            names = one_hot_names(self.categories)
            if (
                not all(self.categories.values())
                or tuple(self.columns or ())[-len(names) :] != names
            ):
                raise ValueError(f"columns must end with the categories, {names!r:.200}")


def as_missing(missing: Any) -> Missing:
    if not (isinstance(missing, str) and missing in get_args(Missing)):
        raise ValueError(f"missing must be one of {list(get_args(Missing))}, but is {missing!r}")
    return missing  # type: ignore[return-value]


def one_hot_names(categories: Categories) -> tuple[str, ...]:
    return tuple(f"{name}={value}" for name, values in categories.items() for value in values)


def one_hot_spans(categories: Categories | None, d: int) -> dict[str, slice]:
    """Where each text column's categories lie among the d columns."""
    spans, stop = {}, d
    for name, values in reversed((categories or {}).items()):
        spans[name] = slice(stop - len(values), stop)
        stop -= len(values)
    return dict(reversed(spans.items()))


def position_names(positions: Sequence[int]) -> tuple[str, ...]:
    """For columns that have no names. As in the command, the first is `column 1`."""
    return tuple(f"column {at + 1}" for at in positions)
