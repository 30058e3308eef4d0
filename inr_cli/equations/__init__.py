"""Differential equations: their language, domains and units, and their residuals as terms."""
