"""The layout that the CPU's and the GPU's silhouette kernels share.

Rows are sorted by cluster, and held in (tiles, d, 16) float32 or float64. The last tile is filled
up with any rows. Each row meets the others in that order and keeps one running sum of distances,
which it closes at the last row of each cluster. So it needs three numbers, however many clusters
there are, and its sums do not depend on how the work is shared out.

Distances come from differences, and not from dot products, so nothing cancels.
"""

TILE_ROWS = 16
# The terms of this many columns are added in the tiles' type, and those sums in float64.
CHUNK_COLUMNS = 256
