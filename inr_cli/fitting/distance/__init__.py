"""Fit a signed distance: one coarse network, and ever finer tiles where it is still off."""
