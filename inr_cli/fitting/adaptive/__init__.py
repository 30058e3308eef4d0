"""What the driver refines for local terms: tiles, slabs of tiles, and one network."""
