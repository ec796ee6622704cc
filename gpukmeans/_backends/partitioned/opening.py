"""Deal the rows out to this machine's stations, and cut each station's share into parts."""

import dataclasses
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import Problems
from gpukmeans._core.protocols import Engine
from gpukmeans._core.shards import ArrayShard, Shards

from ..factory import Request
from .budgets import Prices, cpu_prices, default_memory_limit, gpu_prices, plan
from .devices import CpuDevice, Device
from .engine import PartitionedEngine
from .local import LocalExecutor
from .parts import KeptPart, Part, StreamedPart
from .spill import decoded_once

if TYPE_CHECKING:
    from ..cuda.gpu import Gpu

GPU_SHARE = 0.85


class Offer(NamedTuple):
    device: Device
    prices: Prices
    budget: int  # in bytes


def cpu_offer(problems: Problems, request: Request) -> Offer:
    prices = _affordable(cpu_prices(problems), problems, request)
    budget = request.memory_limit or default_memory_limit()
    return Offer(CpuDevice(request.n_threads), prices, budget)


def gpu_offer(problems: Problems, gpu: "Gpu", request: Request, shares: int = 1) -> Offer:
    from .cuda_device import CudaDevice

    prices, limit = _affordable(gpu_prices(problems), problems, request), request.memory_limit
    # The rest is for the starts' samples, and for what the pool loses between its blocks.
    free = int(GPU_SHARE * gpu.free_bytes())
    device = CudaDevice(gpu, request.n_threads, limit)
    return Offer(device, prices, min(free, limit or free) // shares)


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
    keeping = passes > 1 or problems.metric.absolute
    plans = [plan(offer.prices, -(-n // len(offers)), offer.budget, keeping) for offer in offers]
    if len(offers) == 1 and n <= max(plans[0]):
        device = offers[0].device
        whole = dataclasses.replace(problems, rows=device.bring(rows, slice(0, n), keeping))
        return device.open(whole, passes)

    if passes > 1:
        rows = decoded_once(rows)
    problems, by_device = dataclasses.replace(problems, rows=rows), []
    for (device, *_), own, (first, stop) in zip(offers, plans, pairwise(edges), strict=True):
        kept = slice(first, min(first + own.kept_rows, stop))
        parts: list[Part] = [KeptPart(problems, kept, device, passes)] if own.kept_rows else []
        for block in rows.cut(slice(kept.stop, stop), own.block_rows):
            parts.append(StreamedPart(problems, block, device))
        by_device.append(parts)
    for_samples = Request(offers[0].device.name, request.n_threads)
    return PartitionedEngine(problems, LocalExecutor(by_device), for_samples)
