"""The signal behind values that are missing, noisy or coarse. A field is then fitted to it."""
