"""The text of a domain or of a condition's place, as levels and places."""

import math
import re
from dataclasses import replace
from functools import partial, reduce
from itertools import product

from inr_cli.equations.names import Scope
from inr_cli.equations.parser import Comparison, Logic, Region, parse_region
from inr_cli.equations.places import Domain, Place
from inr_cli.equations.tree import Node, apply, number, variable
from inr_cli.errors import InputError, unknown

MOST_INEQUALITIES = 1000
_MOST_ALTERNATIVES = 256  # places that one line may stand for
_PART_OF_BOUNDARY = re.compile(r"boundary\s*(?:,|\band\b)(.*)", re.DOTALL)
_PROBES = 64  # points that a place must give to count
_APART = 1e-8  # of the box
_TOUCHING = 5e-3  # in local coordinates: a face with less spread only touches the domain


def only(node: Node, *kinds: str) -> Node:
    """The node, if it is real and has no other symbols than these."""
    if any(symbol.kind not in kinds for symbol in node.symbols):
        allowed = "variables and constants" if kinds else "constants"
        raise InputError(f"It may depend only on {allowed}.")
    if node.op == "complex":
        raise InputError("It must be real.")
    return node


def levels(region: Region) -> list[Node]:
    """Expressions that are all negative where the region's inequalities hold."""
    if isinstance(region, Comparison):
        sides, signs = [only(side, "variable") for side in region.sides], region.signs
        if not signs or "=" in signs:
            raise InputError("A domain is an inequality, such as x^2 + y^2 < 1.")
        pairs = zip(sides, signs, sides[1:], strict=False)
        return [left - right if sign == "<" else right - left for left, sign, right in pairs]
    each = [levels(part) for part in region.parts]
    if region.word == "and" or (region.word == "or" and len(each) == 1):
        return [level for part in each for level in part]
    union = reduce(partial(apply, "min"), (reduce(partial(apply, "max"), part) for part in each))
    return [-union if region.word == "not" else union]


def is_empty(place: Place, domain: Domain) -> bool:
    """A face that the domain only touches is empty too."""
    wanted = _PROBES if place.dimension(domain) > 0 else 1
    points = place.sample(domain, wanted, 0).x
    if points.shape[1] < wanted:
        return True
    if place.surface is not None or not domain.levels or wanted == 1:
        return False
    free = [axis for axis in range(domain.axes) if axis not in place.fixed]
    return bool(domain.to_local(points)[free].std(1).min() < _TOUCHING)


def edges(domain: Domain, axes: list[int]) -> list[Place]:
    """The faces of these axes, and the curves of the domain's inequalities."""
    faces = [Place({axis: end}) for axis in axes for end in (domain.low[axis], domain.high[axis])]
    curves = [Place(surface=level) for level in domain.levels]
    return [edge for edge in faces + curves if not is_empty(edge, domain)]


def without_overlap(places: list[Place], domain: Domain) -> list[Place]:
    """The edges of a domain, with no curve running along a face, where it would count twice."""
    faces = [(axis, end) for place in places for axis, end in place.fixed.items()]
    apart = tuple(
        number(_APART * domain.lengths[k]) - apply("abs", variable(k) - end) for k, end in faces
    )
    return [p if p.surface is None else replace(p, within=p.within + apart) for p in places]


def read_places(text: str, scope: Scope, domain: Domain, walled: list[int]) -> list[Place]:
    """`walled` is the axes whose faces belong to `boundary`."""
    part = _PART_OF_BOUNDARY.fullmatch(text)
    if text == "boundary" or part:
        whole = edges(domain, walled)
        if not whole:
            raise InputError("Every face belongs to t or is periodic. Name one, as in 't = 0'.")
        if not part:
            return whole
        within = tuple(levels(parse_region(part[1], scope)))
        pieces = [replace(edge, within=within) for edge in whole]
        places = [piece for piece in pieces if not is_empty(piece, domain)]
    elif re.match(r"polygon\s*\(", text):  # its edges
        surface, *within_polygon = levels(parse_region(text, scope))
        places = [Place(surface=surface, within=tuple(within_polygon))]
    elif "=" in text:
        choices = _alternatives(parse_region(text, scope))
        places = [reduce(partial(_narrowed, scope, domain), terms, Place()) for terms in choices]
    else:
        raise unknown("place", text, ["boundary", f"{scope.variables[0]} = {domain.low[0]:g}"])
    if not places or any(p.dimension(domain) < 0 or is_empty(p, domain) for p in places):
        raise InputError("The domain has no such place.")
    if any(place.dimension(domain) == domain.axes for place in places):
        raise InputError("A place is 'boundary', or equations such as 'x = 0, y = 1'.")
    return places


def _has_equation(region: Region) -> bool:
    if isinstance(region, Comparison):
        return "=" in region.signs
    return any(map(_has_equation, region.parts))


def _alternatives(region: Region) -> list[list[Region]]:
    """As an `or` of `and`s, whose terms are equations or regions without any."""
    if isinstance(region, Comparison) or region.word == "not" or not _has_equation(region):
        return [[region]]
    each = [_alternatives(part) for part in region.parts]
    if region.word == "or":
        return [choice for part in each for choice in part]
    if math.prod(map(len, each)) > _MOST_ALTERNATIVES:
        raise InputError(f"It stands for more than {_MOST_ALTERNATIVES} places. Split it.")
    return [[term for terms in choice for term in terms] for choice in product(*each)]


def _narrowed(scope: Scope, domain: Domain, place: Place, term: Region) -> Place:
    if not _has_equation(term):
        return replace(place, within=(*place.within, *levels(term)))
    if isinstance(term, Logic) or term.signs != ["="]:
        raise InputError("A place is 'boundary', or equations such as 'x = 0, y = 1'.")
    left, right = (only(side, "variable") for side in term.sides)
    if left.op == "number":
        left, right = right, left
    if left.op != "symbol" or right.op != "number":
        if place.surface is not None:
            raise InputError("A place may have only one equation that is not 'variable = number'.")
        return replace(place, surface=left - right)
    axis = left.of_kind("variable")[0].which
    name, low, high = scope.variables[axis], domain.low[axis], domain.high[axis]
    ends = (e for e in (low, high) if math.isclose(right.value, e, abs_tol=1e-9 * (high - low)))
    value = next(ends, right.value)
    if not low <= value <= high:
        raise InputError(f"{value:.10g} is outside the range of {name}, {low:.10g} to {high:.10g}.")
    if axis in place.fixed:
        raise InputError(f"It fixes {name} twice. For two faces, join them with 'or'.")
    return replace(place, fixed=place.fixed | {axis: value})
