"""Prices that bring the loads near their limits, by damped Newton steps on the listed rows."""

import numpy as np

from gpukmeans.kernels.cpu.limits.arcs import PairTable
from gpukmeans.kernels.cpu.limits.newton import (
    Borders,
    add_up_reach,
    join_components,
    solve_laplacian,
    survey_borders,
)
from gpukmeans.kernels.cpu.limits.paths import Ledger

# A price changes by at most this many times the reach of the rows that list its cluster.
TRUST = 3
MOST_SURVEYS = 24
# A step is halved until it lowers the surplus, but not below this.
SHORTEST_STEP = 1 / 16
# The steps end once one leaves more than this share of the surplus.
SLOW_PROGRESS = 0.9
# A cluster's bandwidth aims to take in this many rows, and as many more as it must trade.
BORDER_ROWS = 16


def surpluses(ledger: Ledger) -> np.ndarray:
    """How far each load is above what its price allows; negative if it is below."""
    loads, least, most, prices = ledger
    return loads - np.where(prices > 0, most, np.where(prices < 0, least, loads.clip(least, most)))


def total_surplus(ledger: Ledger) -> float:
    return float(np.abs(surpluses(ledger)).sum(dtype=np.float64))


@np.errstate(all="ignore")  # A step that is not finite is refused like any that does not help.
def approach_prices(
    table: PairTable, ledger: Ledger, bandwidths: np.ndarray, row_weight: float, enough: float
) -> None:
    """Change only the ledger's prices, until the total surplus under them is `enough`."""
    k, weights = len(ledger.loads), np.add.reduceat(table.shares, table.starts[:-1])
    unlisted = ledger.loads.copy()
    np.subtract.at(unlisted, table.clusters, table.shares)
    room = Borders(np.empty((len(weights) + 1, 2), np.int32), np.empty(len(weights) + 1))

    # Farther than this, a price would draw rows that are not listed.
    totals, counts = np.zeros((2, k))
    add_up_reach(table, bandwidths, totals, counts)
    radii = TRUST * totals / np.maximum(counts, 1)
    # A limit that cannot bind has no price.
    lowest_prices = np.where(ledger.least > 0, -np.inf, 0)
    highest_prices = np.where(ledger.most < ledger.loads.sum(), np.inf, 0)
    box = [np.clip(ledger.prices + side, lowest_prices, highest_prices) for side in (-radii, radii)]
    lowest, step, share = total_surplus(ledger), np.zeros(k), 0.0
    for _ in range(MOST_SURVEYS):
        prices = np.clip(ledger.prices + share * step, *box)
        # A price that passes 0 would change the limit that it stands for.
        prices[(np.sign(prices) * np.sign(ledger.prices) < 0) & (ledger.least < ledger.most)] = 0
        trial = ledger._replace(loads=unlisted.copy(), prices=prices)
        count = survey_borders(table, weights, prices, bandwidths, trial.loads, room)
        surplus = total_surplus(trial)
        if share:
            if not (surplus < lowest and np.isfinite(prices).all()):
                if (share := share / 2) < SHORTEST_STEP:
                    return
                continue
            ledger.prices[:] = prices
            if surplus <= enough or (share == 1 and surplus > SLOW_PROGRESS * lowest):
                return
            lowest = surplus
        borders = Borders(room.ends[:count], room.densities[:count])
        step, share = _newton_step(borders, trial), min(2 * share, 1) or 1
        wanted = BORDER_ROWS + np.abs(surpluses(trial)) / row_weight
        found = np.bincount(borders.ends[:, 0], minlength=k)
        bandwidths = bandwidths * np.clip(wanted / (found + 1), 1 / 2, 2)


def _newton_step(borders: Borders, ledger: Ledger) -> np.ndarray:
    k, residual = len(ledger.loads), surpluses(ledger).astype(np.float64)
    free = (ledger.prices != 0) | (residual != 0) | (ledger.least == ledger.most)
    # Clusters that border on no other with room can only share their surplus out.
    join_components(borders, components := np.arange(k))
    has_room = np.bincount(components, ~free, k) > 0
    means = np.bincount(components, residual, k) / np.bincount(components, minlength=k)
    residual -= np.where(has_room, 0, means)[components]
    step = np.zeros(k)
    solve_laplacian(borders, free, residual, step, np.zeros((3, k)))
    return step
