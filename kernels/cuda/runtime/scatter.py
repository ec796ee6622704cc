"""Put points in chosen rows of a float64 matrix."""

import numpy as np

from .intrinsics import strided, strided_i64
from .kernel import kernel
from .selection import own_team
from .signature import Int32, Pointer


@kernel(threads=256)
def scatter(
    points: Pointer[np.float64],
    places: Pointer[np.int64],
    count: Int32,
    columns: Int32,
    team_bits: Int32,
    matrix: Pointer[np.float64],
) -> None:
    team, rank, teams = own_team(team_bits)
    for point in strided_i64(team, count, teams):
        for column in strided(rank, columns, 1 << team_bits):
            matrix[places[point] * columns + column] = points[point * columns + column]
