"""The hunt for violations: random instances first, then gradient ascent on the ratio of left to right."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array
from numpy.typing import NDArray

from ac_gq_jax.claims.claim import Compare, Family, Instance, Parts, Sides
from ac_gq_jax.runtime import tested_jaxlib

# Ascent would find rounding errors if it were allowed to: a violation must exceed both of these.
ABSOLUTE, RELATIVE = 1e-10, 1e-6
IDENTITY_TOLERANCE = 1e-9
FIRST_STEP, LAST_STEP = 0.05, 0.002  # as shares of each range
# These programs run for a second or so, which does not repay optimising them.
QUICK_COMPILE = {"xla_backend_optimization_level": 1, "xla_cpu_use_fusion_emitters": False} if tested_jaxlib() else {}


class Target(NamedTuple):
    """A comparison, with the constants as printed or as corrected."""

    compare: Compare
    corrected: bool = False


@dataclass
class Worst:
    """The instance on which one part of a claim came nearest to failing, or failed most.

    Attributes:
        ratio: left over right. For an identity, the relative error.
        random_ratio: the same before any ascent.
        instances: how many met the hypotheses.
        undefined: how many more met them, but gave a side that is not finite.
    """

    part: str
    family: Family
    ratio: float = -math.inf
    random_ratio: float = -math.inf
    left: float = math.nan
    right: float = math.nan
    instances: int = 0
    undefined: int = 0
    instance: Instance | None = None

    @property
    def violated(self) -> bool:
        return self.ratio > (IDENTITY_TOLERANCE if self.family.identities else 1 + RELATIVE)


def ratio(left: Any, right: Any) -> Any:
    """Return left/right, continued to a negative right side so that it exceeds 1 just when left exceeds right."""
    return 1 + (left - right - ABSOLUTE) / (abs(right) + ABSOLUTE)


def evaluate(family: Family, targets: Sequence[Target], instance: Instance) -> list[Parts]:
    """Return the sides of each target on one instance, as vectors, with the paper's assumptions added to `when`."""
    prepared = family.prepare(instance)
    constants = {corrected: prepared.constants(corrected) for corrected in (False, True)}

    def flat(sides: Sides) -> Sides:
        return Sides(*map(jnp.ravel, jnp.broadcast_arrays(sides.left, sides.right, sides.when & prepared.admissible)))

    return [
        {name: flat(sides) for name, sides in compare(prepared, constants[corrected]).items()}
        for compare, corrected in targets
    ]


def decode(family: Family, point: Array) -> Instance:
    """Return the instance at a point of the unit cube."""
    draw, used = {}, 0
    for name, (low, high, shape, scale) in family.ranges.items():
        share = point[used : used + math.prod(shape)].reshape(shape)
        used += share.size
        if scale == "logit":
            low, high = low / (1 - low), high / (1 - high)
        value = low + (high - low) * share if scale == "linear" else low * jnp.exp(math.log(high / low) * share)
        draw[name] = value / (1 + value) if scale == "logit" else value
    return family.instance(draw)


def dimension(family: Family) -> int:
    """Return how many numbers a draw has."""
    return sum(math.prod(each.shape) for each in family.ranges.values())


def search(family: Family, targets: Sequence[Target], seed: int = 0) -> dict[Target, list[Worst]]:
    """Return the worst instance found for each part of each target. Every instance is tried on every target."""
    with jax.enable_x64(True):
        hunt = _Hunt(family, targets)
        rng = np.random.default_rng(seed)
        points = rng.random((family.draws, family.lanes, dimension(family)))
        ratios = np.concatenate([hunt.visit(batch, np.zeros(family.lanes, int))[0] for batch in points])
        for _, _, worst in hunt.parts:
            worst.random_ratio = worst.ratio
        if not family.identities:
            _ascend(hunt, np.concatenate(points), ratios)
    return {target: [worst for owner, _, worst in hunt.parts if owner == target] for target in targets}


class _Hunt:
    """A family's one program, and the worst that it has seen of each part."""

    def __init__(self, family: Family, targets: Sequence[Target]) -> None:
        self.family, self.targets = family, targets
        self.parts: list[tuple[Target, slice, Worst]] = []
        self.program: Callable = jax.jit(jax.vmap(self._one), compiler_options=QUICK_COMPILE)

    def _sides(self, point: Array) -> tuple[tuple[Array, Array], tuple[Array, Instance]]:
        instance = decode(self.family, point)
        self.parts, entries, used = [], [], 0
        for target, parts in zip(self.targets, evaluate(self.family, self.targets, instance), strict=True):
            for name, sides in parts.items():
                self.parts.append((target, slice(used, used := used + np.size(sides.left)), Worst(name, self.family)))
                entries.append(sides)
        left, right, when = map(jnp.concatenate, zip(*entries, strict=True))
        return (left, right), (when, instance)

    def _one(self, point: Array, entry: Array) -> tuple[Any, Array | None]:
        """Return all sides at a point, and the gradient of the ratio of one entry."""
        if self.family.identities:
            return self._sides(point), None

        def height(point: Array) -> tuple[Array, Any]:
            (left, right), _ = found = self._sides(point)
            chosen = jnp.arange(len(left)) == entry
            # A signed logarithm, since ratios span many decades.
            return jnp.arcsinh(1e9 * ratio(jnp.sum(left, where=chosen), jnp.sum(right, where=chosen))), found

        gradient, found = jax.grad(height, has_aux=True)(point)
        return found, gradient

    def visit(self, points: NDArray, entries: NDArray) -> tuple[NDArray, NDArray]:
        """Record a batch. Return its ratios, which are −∞ where they do not count, and its gradients."""
        ((left, right), (when, instances)), gradient = jax.device_get(self.program(points, entries))
        finite = np.isfinite(left) & np.isfinite(right)
        with np.errstate(all="ignore"):
            ratios = abs(left - right) / (1 + abs(left) + abs(right)) if self.family.identities else ratio(left, right)
        ratios = np.where(when & finite, ratios, -np.inf)
        for _, span, worst in self.parts:
            worst.instances += int((when & finite)[:, span].any(1).sum())
            worst.undefined += int((when[:, span] & ~finite[:, span]).any(1).sum())
            lane, entry = divmod(int(ratios[:, span].argmax()), span.stop - span.start)
            at = lane, span.start + entry
            if ratios[at] > worst.ratio:
                worst.ratio, worst.left, worst.right = float(ratios[at]), float(left[at]), float(right[at])
                worst.instance = {name: values[lane] for name, values in instances.items()}
        return ratios, gradient


def _ascend(hunt: _Hunt, drawn: NDArray, ratios: NDArray) -> None:
    """Share the lanes among the parts, start each from one of its part's worst draws, and climb with Adam."""
    lanes = np.arange(hunt.family.lanes)
    starts, entries = np.zeros((2, len(lanes)), int)
    for lane in lanes:
        rank, part = divmod(int(lane), len(hunt.parts))
        span = hunt.parts[part][1]
        starts[lane] = np.argsort(-ratios[:, span].max(1), kind="stable")[rank]
        entries[lane] = span.start + ratios[starts[lane], span].argmax()

    adam = optax.scale_by_adam(b1=0.7, b2=0.9)
    update = jax.jit(adam.update, compiler_options=QUICK_COMPILE)
    points = kept = drawn[starts]
    state, caution = adam.init(points), np.ones((len(lanes), 1))
    kept_gradient = np.zeros_like(points)
    for step in np.geomspace(FIRST_STEP, LAST_STEP, hunt.family.steps):
        ratios, gradient = hunt.visit(points, entries)
        # A lane that has left the hypotheses goes back, and tries a shorter step.
        inside = np.isfinite(ratios[lanes, entries])[:, None]
        kept = np.where(inside, points, kept)
        kept_gradient = np.where(inside, np.clip(np.nan_to_num(gradient), -1e3, 1e3), kept_gradient)
        caution = np.where(inside, np.minimum(1.5 * caution, 1), caution / 2)
        direction, state = update(kept_gradient, state)
        points = np.clip(kept + step * caution * np.asarray(direction), 0, 1)
