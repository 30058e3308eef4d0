"""`inrfit dataset`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from inr_cli.cli.fitting import fit_one
from inr_cli.cli.flags import BATCH, MACHINE, STOPPING, WRITING, Flag, with_flags


@with_flags(
    *("model", "preset", "set", "seed", "out", *WRITING, *MACHINE),
    params=Flag(str, "N", "The most parameters for each picture."),
    steps=Flag(int, "N", "The steps for each picture. Default: 30.", STOPPING),
    shard=Flag(str, "I/N", "Fit only every N-th picture, from the I-th, counting from 0.", BATCH),
)
def dataset(
    pictures: Annotated[Path, Argument(metavar="SET", help="A folder, an array or an IDX file.")],
    **flags: Any,
) -> None:
    """Fit a small network to each of many pictures, and write all the weights as one array."""
    shard = flags.pop("shard")
    flags["set"] = [*(flags["set"] or []), *([f"shard={shard}"] if shard else [])]
    fit_one("dataset", pictures, flags)
