"""How well a number of clusters suits the data."""
