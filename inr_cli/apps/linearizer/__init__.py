"""Linearizers: networks that are linear maps between spaces induced by invertible networks."""
