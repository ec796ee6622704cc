"""Deal the rows out to this machine's devices, and cut each device's share into parts."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import Problems
from gpukmeans._core.protocols import Dataset
from gpukmeans._core.shards import ArrayShard, Shards
from ..common.device import Device
from ..plan import Plan
from .budgets import affordable_prices, partition
from .dataset import Opener, PartitionedDataset
from .local import LocalExecutor
from .parts import KeptPart, Part, StreamedPart
from .spill import decoded_once


def open_local(
    problems: Problems, devices: Sequence[Device], plan: Plan, open_sample: Opener
) -> Dataset:
    """An ordinary dataset, if one device's budget has room for all the rows at once."""
    rows, passes, n = problems.rows, plan.passes, problems.rows.shape[0]
    devices = devices[:n]
    # Medians need the rows in one place, however few the rounds.
    keeping, share = passes > 1 or problems.metric.absolute, -(-n // len(devices))
    partitions = []
    for device in devices:
        prices = affordable_prices(device, problems, plan.request.memory_limit)
        partitions.append(partition(prices, share, device.budget(), keeping))
    if not isinstance(rows, Shards):
        rows = Shards([ArrayShard(to_host(rows))])
    if len(devices) == 1 and n <= max(partitions[0]):
        whole = replace(problems, rows=devices[0].bring(rows, slice(0, n), keeping))
        return devices[0].open_part(whole, passes, None, None)

    if passes > 1:
        rows = decoded_once(rows)
    problems, by_device = replace(problems, rows=rows), []
    edges = [n * at // len(devices) for at in range(len(devices) + 1)]
    for device, own, (first, stop) in zip(devices, partitions, pairwise(edges), strict=True):
        kept = slice(first, min(first + own.kept_rows, stop))
        parts: list[Part] = [KeptPart(problems, kept, device, passes)] if own.kept_rows else []
        for block in rows.cut(slice(kept.stop, stop), own.block_rows):
            parts.append(StreamedPart(problems, block, device))
        by_device.append(parts)
    return PartitionedDataset(
        LocalExecutor(problems, by_device), plan, devices[0].name, open_sample
    )
