"""A scene as GLSL ES 3.0. templates/field.glsl has the code, and `texels` what it reads."""

import math
from functools import cache
from typing import Any

import jinja2
import numpy as np

from inr_cli.export.scene import Expression, Scene
from inr_cli.export.texels import Kind, Texels, fours
from inr_cli.fields.boxes import Boxes
from inr_cli.fields.field import opponent_matrix
from inr_cli.kernels.reference import NORM_EPSILON

SURE_SIDE = 2048  # of a texture, in every WebGL 2
_MOST_INLINE = 2048  # texels
_LARGEST = float(np.finfo(np.float32).max)
_OPERATIONS = {
    "neg": "-{0}",
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "pow": "field_power({0}, {1})",
    "atan2": "atan({0}, {1})",
    "hypot": "length(vec2({0}, {1}))",
    "sech": "1.0 / cosh({0})",
    "tanh": "tanh(clamp({0}, -9.0, 9.0))",
    "erf": "field_erf({0})",
    "erfc": "1.0 - field_erf({0})",
    "step": "0.5 * sign({0}) + 0.5",
}  # any other has the same name in GLSL


def number(value: float) -> str:
    if math.isnan(value):
        return "uintBitsToFloat(0x7fc00000u)"
    return str(np.float32(np.clip(value, -_LARGEST, _LARGEST)))


def statements(expression: Expression) -> list[str]:
    """The body of a function of p[]."""
    lines = []
    for k, (operation, arguments) in enumerate(expression):
        if operation == "number":
            text = number(arguments[0])
        elif operation == "variable":
            text = f"p[{int(arguments[0])}]"
        else:
            names = [f"s{int(argument)}" for argument in arguments]
            text = _OPERATIONS.get(operation, f"{operation}({', '.join(names)})").format(*names)
        lines.append(f"float s{k} = {text};")
    return [*lines, f"return s{len(expression) - 1};"]


def vector(count: int) -> str:
    return "float" if count == 1 else f"vec{count}" if count <= 4 else f"float[{count}]"


@cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("inr_cli.export"),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"number": number, "statements": statements, "fours": fours}
    environment.filters |= {"vector": vector}
    environment.tests["boxes"] = lambda layout: isinstance(layout, Boxes)
    return environment


def _label(text: str) -> str:
    """A user's word, for a comment: it must neither end the line nor continue it."""
    return "".join(c if c.isascii() and (c.isalnum() or c in " _-.,()%") else "?" for c in text)


class Shader:
    def __init__(self, scene: Scene) -> None:
        self.scene, self.texels = scene, Texels(scene.field)
        self.width = max(SURE_SIDE, 1 << math.ceil(math.log2(self.texels.count) / 2))
        self.height = -(-self.texels.count // self.width)

    @property
    def is_small(self) -> bool:
        """One network, whose weights a compiler takes as constants."""
        field = self.scene.field
        return field.layout.networks == len(field.levels) == 1 and self.texels.count <= _MOST_INLINE

    def texture(self) -> np.ndarray:
        """[height, width, 4]."""
        numbers = self.texels.numbers()
        whole = np.pad(numbers, (0, 4 * self.width * self.height - len(numbers)))
        return whole.astype("<f4").reshape(self.height, self.width, 4)

    def channels(self) -> list[dict[str, Any]]:
        """Each one's units. The shader works in multiples of `scale` from `offset`."""
        units, count = self.scene.field.units, self.scene.field.channels
        low, high = self.scene.limits or (-math.inf, math.inf)
        found = []
        for k in range(count):
            own = {name: numbers[k % len(numbers)] for name, numbers in units}
            ends = {"low": low, "high": high, "outside": self.scene.outside}
            found.append(
                own | {name: (x - own["offset"]) / own["scale"] for name, x in ends.items()}
            )
        return found

    def _outputs(self, kinds: list[int]) -> int:
        every: list[Kind] = list(self.texels.kinds)
        return every[kinds[0]].outputs

    def source(self, weights_file: str | None = None, inline: bool = False) -> str:
        """It has no #version, since it is a part of a shader."""
        field = self.scene.field
        return (
            templates()
            .get_template("field.glsl")
            .render(
                shader=self,
                scene=self.scene,
                field=field,
                shape=field.layout.shape,
                levels=self.texels.levels,
                outputs=self._outputs,
                channels=self.channels(),
                inline=self.texels.numbers().reshape(-1, 4).tolist() if inline else None,
                weights_file=weights_file,
                label=_label,
                opponent=opponent_matrix().flatten().tolist(),
                epsilon=NORM_EPSILON,
            )
        )
