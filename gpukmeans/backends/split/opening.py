"""Deal the rows out to this machine's stations, and cut each station's share into parts."""

import dataclasses
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from ..dispatch import Request
from ..engine import Engine, Problems
from ..placement import to_host
from ..shards import ArrayShard, Shards
from .budgets import Prices, cpu_prices, default_memory_limit, gpu_prices, plan
from .engine import SplitEngine
from .local import LocalCrew
from .parts import KeptPart, Part, StreamedPart
from .spill import decoded_once
from .stations import CpuStation, Station

if TYPE_CHECKING:
    from ..cuda.device import Device

GPU_SHARE = 0.85


class Offer(NamedTuple):
    station: Station
    prices: Prices
    budget: int  # in bytes


def cpu_offer(problems: Problems, request: Request) -> Offer:
    prices = _affordable(cpu_prices(problems), problems, request)
    budget = request.memory_limit or default_memory_limit()
    return Offer(CpuStation(request.n_threads), prices, budget)


def gpu_offer(problems: Problems, device: "Device", request: Request, shares: int = 1) -> Offer:
    from .cuda_station import CudaStation

    prices, limit = _affordable(gpu_prices(problems), problems, request), request.memory_limit
    # The rest is for the starts' samples, and for what the pool loses between its blocks.
    free = int(GPU_SHARE * device.free_bytes())
    station = CudaStation(device, request.n_threads, limit)
    return Offer(station, prices, min(free, limit or free) // shares)


def _affordable(prices: Prices, problems: Problems, request: Request) -> Prices:
    limit, least = request.memory_limit, prices.least(problems.rows.shape[0])
    if limit is not None and limit < least:
        raise ValueError(
            f"memory_limit is {limit} bytes, but {problems.k} centres and a block of rows "
            f"need {least}"
        )
    return prices


def open_local(
    problems: Problems, offers: Sequence[Offer], request: Request, passes: int
) -> Engine:
    """An ordinary engine, if one station can take all the rows at once."""
    rows = problems.rows
    if not isinstance(rows, Shards):
        rows = Shards([ArrayShard(to_host(rows))])
    n = rows.shape[0]
    offers = offers[:n]
    edges = [n * at // len(offers) for at in range(len(offers) + 1)]
    # Medians need the rows in one place, however few the rounds.
    keeping = passes > 1 or problems.metric == "manhattan"
    plans = [plan(offer.prices, -(-n // len(offers)), offer.budget, keeping) for offer in offers]
    if len(offers) == 1 and n <= max(plans[0]):
        station = offers[0].station
        whole = dataclasses.replace(problems, rows=station.bring(rows, slice(0, n), keeping))
        return station.open(whole, passes)

    if passes > 1:
        rows = decoded_once(rows)
    problems, by_station = dataclasses.replace(problems, rows=rows), []
    for (station, *_), own, (first, stop) in zip(offers, plans, pairwise(edges), strict=True):
        kept = slice(first, min(first + own.kept_rows, stop))
        parts: list[Part] = [KeptPart(problems, kept, station, passes)] if own.kept_rows else []
        for block in rows.cut(slice(kept.stop, stop), own.block_rows):
            parts.append(StreamedPart(problems, block, station))
        by_station.append(parts)
    for_samples = Request(offers[0].station.name, request.n_threads)
    return SplitEngine(problems, LocalCrew(by_station), for_samples)
