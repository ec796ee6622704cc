"""Starting centres, written once for every backend."""

from .auto import searched_centers
from .plain import kmeans_plus_plus, random_rows

# Each takes a dataset, a generator and perhaps a k below the dataset's, and returns
# (problems, k, d) centres.
STARTS = {"auto": searched_centers, "k-means++": kmeans_plus_plus, "random": random_rows}
