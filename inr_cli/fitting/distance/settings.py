"""How a signed distance is fitted."""

from pydantic import Field

from inr_cli.fitting.settings import FieldSettings
from inr_cli.settings import Count, Positive


class DistanceSettings(FieldSettings):
    single: bool = False  # one network for the whole shape
    tolerance: Positive | None = None  # stop at this mean error, in radii; None: by the input
    tile_params: Count = Field(170, le=1500)  # the parameters of a tile's network
    tile_steps: Count | None = None  # of LM, for each tile; None: 24, or with `params` 60

    def unread(self) -> dict[str, str]:
        of_tiles = ("tolerance", "tile_params", "tile_steps") if self.single else ()
        return super().unread() | dict.fromkeys(of_tiles, "--single")
