"""The papers' claims in the search: all the parts of all the claims on a family are its goals, in one program."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray

from ac_gq_jax.claims.claim import Compare, Family, Parts
from ac_gq_jax.jax_tools.runtime import on_host
from ac_gq_jax.search.climber import Search
from ac_gq_jax.search.program import batched
from ac_gq_jax.search.ranges import Instance, decode, dimension
from ac_gq_jax.search.sides import RELATIVE, Sides, flat, ratio, relative_error

IDENTITY_TOLERANCE = 1e-9


class Target(NamedTuple):
    """A comparison, with the constants as printed or as corrected."""

    compare: Compare
    corrected: bool = False


@dataclass
class Worst:
    """The instance on which one part of a claim came nearest to failing, or failed most.

    Attributes:
        ratio: left over right. For an identity, the relative error.
        random_ratio: the same before any climbing.
        instances: how many met the hypotheses.
        undefined: how many more met them, but gave a side that is not finite.
        draw: the unknowns from which the family made `instance`.
    """

    part: str
    family: Family
    target: Target
    ratio: float = -math.inf
    random_ratio: float = -math.inf
    left: float = math.nan
    right: float = math.nan
    instances: int = 0
    undefined: int = 0
    instance: Instance = field(default_factory=dict)
    draw: Instance = field(default_factory=dict)

    @property
    def violated(self) -> bool:
        return self.ratio > (IDENTITY_TOLERANCE if self.family.identities else 1 + RELATIVE)


def evaluate(family: Family, targets: Sequence[Target], instance: Instance) -> list[Parts]:
    """Return the sides of each target on one instance, as vectors, with the paper's assumptions added to `when`."""
    prepared = family.prepare(instance)
    constants = {corrected: prepared.constants(corrected) for corrected in (False, True)}
    return [
        {
            name: flat(sides._replace(when=sides.when & prepared.admissible))
            for name, sides in compare(prepared, constants[corrected]).items()
        }
        for compare, corrected in targets
    ]


def search_family(family: Family, targets: Sequence[Target], seed: int = 0) -> dict[Target, list[Worst]]:
    """Return the worst instance found for each part of each target."""
    with on_host():
        record = _Record(family, targets)
        search = Search(record.heights, dimension(family.ranges), family.effort, seed)
        if not family.identities:  # rounding has no hills to climb
            search.run(record.unsettled)
    for worst, drawn in zip(record.worst, search.drawn, strict=True):
        worst.random_ratio = float(drawn)
    return {target: [worst for worst in record.worst if worst.target == target] for target in targets}


class _Record:
    """A family's one program, and the worst that it has seen of each part."""

    def __init__(self, family: Family, targets: Sequence[Target]) -> None:
        self.family, self.targets = family, targets
        self.worst: list[Worst] = []  # these two are laid out when the program is traced
        self.edges = [0]  # of each part's entries, among all the sides
        sides = jax.jit(self._sides)
        jaxpr = sides.trace(np.zeros(dimension(family.ranges))).jaxpr.jaxpr
        self.program = batched(sides, jaxpr, family.effort.batch)
        if family.effort.climbers < len(self.worst) and not family.identities:
            raise ValueError(f"{family.name}: {family.effort.climbers} climbers cannot serve {len(self.worst)} parts.")

    def _sides(self, point: Array) -> tuple[Sides, Instance, Instance]:
        instance = self.family.instance(draw := decode(self.family.ranges, point))
        every = zip(self.targets, evaluate(self.family, self.targets, instance), strict=True)
        found = [(target, name, sides) for target, parts in every for name, sides in parts.items()]
        self.worst = [Worst(name, self.family, target) for target, name, _ in found]
        self.edges = np.cumsum([0, *(np.size(sides.left) for _, _, sides in found)]).tolist()
        return Sides(*map(jnp.concatenate, zip(*(sides for _, _, sides in found), strict=True))), instance, draw

    def heights(self, points: NDArray) -> NDArray:
        """Return each part's worst ratio at these points, and keep the record."""
        (left, right, when), instances, draws = self.program(points)
        with np.errstate(all="ignore"):
            ratios = (relative_error if self.family.identities else ratio)(left, right)
        valid = when & np.isfinite(ratios)
        counted, firsts = np.where(valid, ratios, -np.inf), self.edges[:-1]
        heights = np.maximum.reduceat(counted, firsts, 1)
        undefined = np.logical_or.reduceat(when & ~valid, firsts, 1).sum(0).tolist()
        met, lanes = np.isfinite(heights).sum(0).tolist(), heights.argmax(0)
        for part, (worst, lane) in enumerate(zip(self.worst, lanes, strict=True)):
            worst.instances += met[part]
            worst.undefined += undefined[part]
            if heights[lane, part] > worst.ratio:
                at = lane, firsts[part] + counted[lane, firsts[part] : self.edges[part + 1]].argmax()
                worst.ratio, worst.left, worst.right = float(counted[at]), float(left[at]), float(right[at])
                worst.instance = {name: np.array(values[lane]) for name, values in instances.items()}
                worst.draw = {name: np.array(values[lane]) for name, values in draws.items()}
        return heights

    def unsettled(self, search: Search) -> NDArray:
        """Return the parts that are not yet refuted, the nearest to failing first."""
        standing = [part for part, worst in enumerate(self.worst) if not worst.violated]
        return np.array(sorted(standing, key=lambda part: -self.worst[part].ratio), int)
