"""Linear measurements of a grid, each with its exact adjoint."""
