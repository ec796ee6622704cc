"""Which rows the tensor cores compare with which groups of centres.

The centres are cut into at most 32 groups, so a row's groups fit in the bits of one int32. Each
group has a list of rows. A block works through the lists in turn, one tile of rows at a time.
"""

from typing import Any, NamedTuple

from ..runtime import ptx, warp
from ..runtime.compiler import cuda, device_function, i32
from ..runtime.intrinsics import global_address, pointer_to, strided, unrolled
from ..runtime.selection import Selection, Span
from ..runtime.signature import Int32

MOST_GROUPS = warp.LANES
# A warp lists this many neighbouring rows at a time.
LANE_ROWS = 4
WARP_ROWS = LANE_ROWS * warp.LANES


class Pairs(NamedTuple):
    """If `lists` is listed, its counts are (problems, groups) and its rows (groups, n).

    Otherwise it is an ordinary selection, whose rows are all paired with every group.
    """

    lists: Selection
    groups: Int32
    n: Int32


class Work(NamedTuple):
    """A tile of rows from one group's list. A group past the last means that no work is left."""

    group: int
    start: int  # the tile's first position in the list
    size: int  # of the list


@device_function
def _list_size(pairs: Pairs, group: int) -> int:
    own = i32(cuda.blockIdx.x * pairs.groups + ptx.min_i32(group, pairs.groups - 1))
    return pairs.lists.counts[own if pairs.lists.listed else cuda.blockIdx.x]


@device_function
def _tile_at(pairs: Pairs, work: Work, tile_rows: int) -> Work:
    """Carry a start that lies past the end of its list over into the following lists."""
    group, start, size = work
    while (start >= size) & (group < pairs.groups):
        start, group = i32(start - ((size + tile_rows - 1) & -tile_rows)), i32(group + 1)
        size = _list_size(pairs, group)
    return Work(group, start, size)


@device_function
def first_work(pairs: Pairs, tile_rows: int) -> Work:
    """`tile_rows` is a power of two."""
    start = i32(cuda.blockIdx.y * tile_rows)
    return _tile_at(pairs, Work(i32(0), start, _list_size(pairs, 0)), tile_rows)


@device_function
def next_work(pairs: Pairs, work: Work, tile_rows: int) -> Work:
    start = i32(work.start + cuda.gridDim.y * tile_rows)
    return _tile_at(pairs, Work(work.group, start, work.size), tile_rows)


@device_function
def span_of(pairs: Pairs, work: Work) -> Span:
    """The list that the tile is from."""
    problem, lists = cuda.blockIdx.x, pairs.lists
    rows = pointer_to(lists.rows, work.group * pairs.n)
    return Span(problem, lists.edges[problem], work.size, rows, lists.listed)


@device_function
def append_pairs(pairs: Pairs, first: int, start: int, masks: Any) -> None:
    """List row first + start + 32 i for each group whose bit is set in masks[i].

    `first` is the problem's first row. The whole warp calls. Lane g counts the rows for group g,
    so that a single atomic instruction claims the room in every list.
    """
    lane, total, wanted = warp.lane(), i32(0), i32(0)
    for i in unrolled(LANE_ROWS):
        wanted = i32(wanted | masks[i])
    if ptx.ballot(wanted) == 0:
        return
    for group in strided(0, pairs.groups, 1):
        count = i32(0)
        for i in unrolled(LANE_ROWS):
            count = i32(count + ptx.count_bits(ptx.ballot(masks[i] >> group & 1)))
        total = count if lane == group else total
    claimed = i32(0)
    if total:
        counter = global_address(pairs.lists.counts, cuda.blockIdx.x * pairs.groups + lane)
        claimed = ptx.atomic_add_i32(counter, total)
    groups, earlier = ptx.ballot(total), i32((1 << lane) - 1)
    while groups:
        group, groups = warp.lowest_bit(groups), i32(groups & (groups - 1))
        rows = pointer_to(pairs.lists.rows, group * pairs.n + first)
        place = ptx.shuffle_i32(claimed, group)
        for i in unrolled(LANE_ROWS):
            listed = masks[i] >> group & 1
            lanes = ptx.ballot(listed)
            if listed:
                rows[place + ptx.count_bits(lanes & earlier)] = first + start + i * warp.LANES
            place = i32(place + ptx.count_bits(lanes))
