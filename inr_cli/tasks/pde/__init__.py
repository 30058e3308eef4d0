"""Solve a differential equation that is written in a YAML file. See docs/pde.md."""
