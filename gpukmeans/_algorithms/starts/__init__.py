"""Starting centres, written once for every engine."""

from .auto import searched_centers
from .plain import kmeans_plus_plus, random_rows

# Each takes an engine, a generator and perhaps a k below the engine's, and returns
# (problems, k, d) centres.
STARTS = {"auto": searched_centers, "k-means++": kmeans_plus_plus, "random": random_rows}
