"""Samples at any points: read-outs by ridge regression, on ever finer levels of tiles."""
