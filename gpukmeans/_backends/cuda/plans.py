"""The shapes of launches and of their scratch: pure functions of the problem and the card."""

from collections.abc import Iterator
from typing import NamedTuple

from gpukmeans._core.placement import device_of
from gpukmeans._core.problem import Problems
from gpukmeans.kernels.cuda.assign import cells, differences, direct, halves, verify
from gpukmeans.kernels.cuda.assign.halves import SLAB_COLUMNS
from gpukmeans.kernels.cuda.assign.minima import CHUNK
from gpukmeans.kernels.cuda.assign.pairs import MOST_GROUPS
from gpukmeans.kernels.cuda.assign.products import MOST_PLACES, Ring, Tile
from .gpu import Properties

# Few centres leave the product bound by memory, so several small blocks keep loads in flight.
NARROW = Tile("mma", rows=128, centers=32, blocks_per_sm=3)
# Before Hopper, the same code needs more registers than three blocks would leave it.
OLDER_NARROW = NARROW._replace(blocks_per_sm=2)
# Two strips a warp halve the shared-memory reads of each product.
TALL = Tile("mma", rows=256, centers=128)
# The wider tile reads a sixth less from shared memory for each product; the other pads k less.
WIDE = Tile("wgmma", rows=128, centers=256)
SQUARE = Tile("wgmma", rows=128, centers=128)
# The two ways to add up the rows that moved.
BY_VALUE, BY_PRODUCT = "sums by value", "sums by product"
# Steps that have kernels of their own, and a simpler way that needs none.
PULLING, SAMPLING, PROPOSING = "for mini-batches", "for sampling", "for k-means++"
SHORTLISTING = "for the nearest few"
STEPS = PULLING, SAMPLING, PROPOSING, SHORTLISTING


# Each block loses this much shared memory: 1 KB to the system, and up to 1 KB to alignment.
RESERVED_BYTES = 1024
# Costs are in instructions of one lane. An H100 issues about this many while it moves a byte,
# and this many in the time that a launch takes.
INSTRUCTIONS_A_BYTE = 10
INSTRUCTIONS_A_LAUNCH = 1e8
# With fewer columns, the float16 copy's scratch would outgrow the memory that a fit may take.
FEWEST_TENSOR_COLUMNS = 8
# How many times over a grid fills the card, to even out blocks that finish at different times.
WAVES = 4
# Rows are read anew for each group, so it must have enough centres to hide that. With `mma.sync`
# no copy runs ahead into the next rows, which takes more.
FEWEST_GROUP_CENTERS = {"wgmma": 256, "mma": 512}
ROWS_A_CELL, MOST_CELL_BITS = 16, 20


class Size(NamedTuple):
    """What the choices depend on."""

    n: int
    d: int
    k: int
    problems: int = 1

    def tiles(self, tile_rows: int) -> int:
        return self.problems * ceil_div(self.n, self.problems * tile_rows)


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def bits_to_count(value: int) -> int:
    """The least b with 2**b >= value."""
    return (value - 1).bit_length()


def half_pitch(d: int) -> int:
    """Each float16 row starts on a 32-byte sector."""
    return round_up(d, 16)


def candidate_room(d: int) -> int:
    """Wide rows leave more spare memory, and have more close calls."""
    return max(4, min(d // 4, 32))


def tensor_tiles(size: Size, card: Properties) -> list[Tile]:
    if card.capability < (8, 0) or not FEWEST_TENSOR_COLUMNS <= size.d <= halves.MOST_COLUMNS:
        return []
    if size.k <= 2 * NARROW.centers:
        return [NARROW if card.capability >= (9, 0) else OLDER_NARROW]
    if card.capability != (9, 0):
        return [TALL]
    little_padding = round_up(size.k, WIDE.centers) <= 1.15 * round_up(size.k, SQUARE.centers)
    return [WIDE if little_padding else SQUARE, TALL]


def cell_bits(size: Size) -> int:
    """For each column."""
    wanted = min(bits_to_count(ceil_div(size.n, size.problems * ROWS_A_CELL)), MOST_CELL_BITS)
    return max(1, wanted // size.d)


def groups_a_row_affords(d: int) -> int:
    """A group takes 8 bytes a row, and a row may spend a byte for each column."""
    return min(max(1, d // 8), MOST_GROUPS)


def choose_group_bits(tile: Tile, size: Size, card: Properties, bounded: bool) -> int:
    """The more groups, the more products the bounds can spare.

    But each group reads the rows again. So with no bounds there are only enough to fill the card.
    """
    centers_afford = min(size.problems * size.k * size.d // size.n, MOST_GROUPS)
    groups = max(groups_a_row_affords(size.d), centers_afford)
    if not bounded:
        blocks = WAVES * card.sm_count * tile.blocks_per_sm
        groups = min(groups, ceil_div(blocks, size.tiles(tile.rows)))
    least = max(tile.centers, FEWEST_GROUP_CENTERS[tile.instruction], ceil_div(size.k, groups))
    return bits_to_count(least)


def choose_ring(tile: Tile, size: Size, group_bits: int, card: Properties) -> Ring:
    slabs = ceil_div(size.d, SLAB_COLUMNS)
    rings = _warpgroup_rings if tile.instruction == "wgmma" else _warp_rings
    for blocks in range(tile.blocks_per_sm, 0, -1):
        share = min(
            card.shared_bytes_per_block, card.shared_bytes_per_sm // blocks - RESERVED_BYTES
        )
        for ring in rings(slabs, min(size.k, 1 << group_bits) > tile.centers):
            if ring.shared_bytes(tile) <= share - RESERVED_BYTES:
                return ring
    raise ValueError(f"{tile} does not fit in the shared memory of {card.name}")


def _warp_rings(slabs: int, rows_reused: bool) -> Iterator[Ring]:
    """Best first: two slabs on their way, and then resident rows."""
    for depth in (3, 2):
        for row_slabs in (slabs, depth) if rows_reused else (min(slabs, depth),):
            yield Ring(row_slabs, depth, streaming=row_slabs < slabs)


def _warpgroup_rings(slabs: int, rows_reused: bool) -> Iterator[Ring]:
    """Best first: resident rows, and then room for as many of the next rows as can be.

    A ring that holds the centres' slabs a whole number of times can keep them.
    """
    for streaming in (False, True) if rows_reused else (True,):
        for depth in (3,) if slabs == 3 else (4, 3):
            for row_slabs in range(MOST_PLACES, 1 if streaming else slabs - 1, -1):
                yield Ring(row_slabs, depth, streaming)


class DirectPlan(NamedTuple):
    threads: int
    team_bits: int  # 2**team_bits threads read neighbouring columns
    shared_bytes: int
    most_slices: int
    blocks: int  # that fill the card
    few_columns: int  # d, if the kernel for just that many is worth compiling; or 0


def plan_direct(size: Size, card: Properties) -> DirectPlan:
    """One warp a block has the least to merge. More share a large tile, or fill the card."""
    warps_per_sm = 16  # at 128 registers a thread
    chunks, tiles = ceil_div(size.k, CHUNK), size.tiles(differences.TILE_ROWS)
    tile_bytes = min(size.d, differences.TILE_COLUMNS) * differences.COLUMN_BYTES
    wanted = max(
        ceil_div(warps_per_sm * (tile_bytes + RESERVED_BYTES), card.shared_bytes_per_sm),
        ceil_div(warps_per_sm * card.sm_count, tiles),
        ceil_div(size.d, 16),
    )
    warps = min(1 << bits_to_count(min(wanted, chunks)), differences.MOST_THREADS // 32)
    blocks = card.sm_count * warps_per_sm // warps
    # A slice must do enough arithmetic to repay loading the tile and merging with the others.
    slices = min(chunks // warps, size.k * size.d // 2048) if tiles < blocks else 1
    return DirectPlan(
        threads=32 * warps,
        team_bits=0 if size.d <= 4 else min(size.d.bit_length() - 1, 3),
        shared_bytes=max(tile_bytes, 4 * direct.WARP_WORDS * warps),
        most_slices=max(1, slices),
        blocks=WAVES * blocks,
        few_columns=size.d if size.d <= differences.FEW_COLUMNS and tiles >= blocks else 0,
    )


def recheck_threads(size: Size) -> int:
    """A warp a row, unless one warp would hold up the round."""
    warps = min(ceil_div(size.k * size.d, 4096), ceil_div(size.k, 32))
    return min(32 << bits_to_count(warps), verify.THREADS)


def needed_bytes(problems: Problems) -> int:
    """About the most that a fit allocates on the card, with X itself if that is on the host."""
    n, d = problems.rows.shape
    rows = problems.rows.nbytes if device_of(problems.rows) is None else 0
    # Labels, weights, distances and lists of rows, with the results of the best run so far.
    per_row = 80
    if d >= FEWEST_TENSOR_COLUMNS:
        groups = min(groups_a_row_affords(d), ceil_div(problems.k, SQUARE.centers))
        per_row += 2 * half_pitch(d) + 4 * candidate_room(d) + 8 * groups + 32
    elif d <= cells.COLUMNS:
        per_row += 24
    # Every form of the centres, totals of about five limbs, and the groups that they afford.
    per_center = 128 * (d + 1)
    return rows + n * per_row + problems.count * round_up(problems.k, CHUNK) * per_center
