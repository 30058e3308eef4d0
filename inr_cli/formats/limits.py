"""Sizes above which a file is refused from its header, before anything is allocated."""

from inr_cli.errors import InputError

PIXELS = 500_000_000
VALUES = 2_000_000_000  # audio samples over all channels, or the elements of an array
RAYS = 50_000_000  # views × bins of one slice
RENDERED_VALUES = 1_000_000_000
MESH_FACES = CLOUD_POINTS = 5_000_000
CLOUD_COLUMNS = 64
MESH_BYTES = 1 << 30
SURFACE_FACES = 50_000_000  # of an isosurface
DATASETS = 200_000  # in an HDF5 file, under all their names
BATCH_RUNS = 1_000_000
TEXT_BYTES = 256 << 20
YAML_BYTES = 16 << 20
YAML_NODES = 1_000_000
YAML_DEPTH = 32


def check(name: object, found: float, limit: int, unit: str, remedy: str) -> None:
    if not found <= limit:
        raise InputError(f"{name} has {found:,.0f} {unit}, and the limit is {limit:,}. {remedy}")
