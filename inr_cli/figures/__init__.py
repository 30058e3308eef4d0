"""Panels that the summary figures share."""
