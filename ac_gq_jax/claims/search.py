"""The hunt for violations: random instances first, then gradient ascent on the ratio of left to right.

A family's program runs for about a second and takes several to compile. So gradients are finite differences through
the same program that tries the random instances: reverse mode would triple the compilation.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import cycle, islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array
from numpy.typing import NDArray

from ac_gq_jax.claims.claim import Compare, Family, Instance, Parts, Sides

# Ascent would find rounding errors if it were allowed to: a violation must exceed both of these.
ABSOLUTE, RELATIVE = 1e-10, 1e-6
IDENTITY_TOLERANCE = 1e-9
FIRST_STEP, LAST_STEP = 0.08, 0.004  # as shares of each range
PROBE = 1e-5  # the finite difference, likewise
ADAM = optax.scale_by_adam(b1=0.8, b2=0.8)  # a short memory, for so few steps
NEAR = 0.1  # a part whose ratio ends between this and 1 gets a second round of ascent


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


def relative_error(left: Any, right: Any) -> Any:
    """Return how far the sides of an identity are apart."""
    return abs(left - right) / (1 + abs(left) + abs(right))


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


@cache
def compiler_options() -> dict[str, Any]:
    """Return XLA options that suit many small operations, or none if this XLA does not know them."""
    options: dict[str, Any] = {
        "xla_backend_optimization_level": 1,
        "xla_cpu_use_fusion_emitters": False,
        "xla_cpu_experimental_ynn_fusion_type": "",  # library kernels are slow on axes of length 2
    }
    try:
        jax.jit(jnp.negative).lower(np.float32(0)).compile(options)
    except jax.errors.JaxRuntimeError:
        return {}
    return options


def quick_jit(function: Callable) -> Callable:
    """Return `jax.jit` of a function that runs too briefly to repay careful compilation."""
    return jax.jit(function, compiler_options=compiler_options())


def search(family: Family, targets: Sequence[Target], seed: int = 0) -> dict[Target, list[Worst]]:
    """Return the worst instance found for each part of each target. Every instance is tried on every target."""
    size = dimension(family)
    batches = np.random.default_rng(seed).random((family.draws, family.climbers * (size + 1), size))
    with jax.enable_x64(True):
        hunt = _Hunt(family, targets)
        ratios = np.concatenate([hunt.visit(batch)[1] for batch in batches])
        for part in hunt.parts:
            part.worst.random_ratio = part.worst.ratio
        if not family.identities:
            _two_rounds(hunt, np.concatenate(batches), ratios)
    return {target: [part.worst for part in hunt.parts if part.target == target] for target in targets}


class _Part(NamedTuple):
    target: Target
    entries: slice  # its place among all the sides that the program returns
    worst: Worst


class _Hunt:
    """A family's one program, and the worst that it has seen of each part."""

    def __init__(self, family: Family, targets: Sequence[Target]) -> None:
        self.family, self.targets = family, targets
        self.parts: list[_Part] = []  # laid out when the program is traced
        self.program = quick_jit(jax.vmap(self._sides))

    def _sides(self, point: Array) -> tuple[Sides, Instance]:
        instance = decode(self.family, point)
        self.parts, found, used = [], [], 0
        for target, parts in zip(self.targets, evaluate(self.family, self.targets, instance), strict=True):
            for name, sides in parts.items():
                entries = slice(used, used := used + np.size(sides.left))
                self.parts.append(_Part(target, entries, Worst(name, self.family)))
                found.append(sides)
        return Sides(*map(jnp.concatenate, zip(*found, strict=True))), instance

    def visit(self, points: NDArray, every: int = 1) -> tuple[NDArray, NDArray]:
        """Return the ratios at all points. Record every nth, and return theirs too, with −∞ where they do not count."""
        sides, instances = jax.device_get(self.program(points))
        with np.errstate(all="ignore"):
            ratios = (relative_error if self.family.identities else ratio)(sides.left, sides.right)
        left, right, when = (each[::every] for each in sides)
        valid = when & np.isfinite(ratios[::every])
        counted = np.where(valid, ratios[::every], -np.inf)
        for _, entries, worst in self.parts:
            worst.instances += int(valid[:, entries].any(1).sum())
            worst.undefined += int((when[:, entries] & ~valid[:, entries]).any(1).sum())
            lane, entry = divmod(int(counted[:, entries].argmax()), entries.stop - entries.start)
            at = lane, entries.start + entry
            if counted[at] > worst.ratio:
                worst.ratio, worst.left, worst.right = float(counted[at]), float(left[at]), float(right[at])
                worst.instance = {name: np.array(values[lane * every]) for name, values in instances.items()}
        return ratios, counted


def _two_rounds(hunt: _Hunt, drawn: NDArray, ratios: NDArray) -> None:
    """Share the climbers among all parts, and then among those that came near to failing, to escape local maxima."""
    count = hunt.family.climbers
    if count < len(hunt.parts):
        raise ValueError(f"{hunt.family.name}: {count} climbers cannot serve {len(hunt.parts)} parts.")
    worst_first = [iter(np.argsort(-ratios[:, part.entries].max(1), kind="stable")) for part in hunt.parts]

    def climb(parts: list[int]) -> None:
        starts = [(next(worst_first[part]), hunt.parts[part].entries) for part in islice(cycle(parts), count)]
        goals = [entries.start + ratios[start, entries].argmax() for start, entries in starts]
        _ascend(hunt, drawn[[start for start, _ in starts]], np.array(goals))

    climb(list(range(len(hunt.parts))))
    if near := [index for index, part in enumerate(hunt.parts) if part.worst.ratio > NEAR and not part.worst.violated]:
        climb(near)


def _ascend(hunt: _Hunt, points: NDArray, goals: NDArray) -> None:
    """Push up, from each point, the ratio of the entry that is its goal."""
    count, size = points.shape
    update, state = quick_jit(ADAM.update), quick_jit(ADAM.init)(points)
    kept, caution, gradient = points, np.ones((count, 1)), np.zeros_like(points)
    for step in np.geomspace(FIRST_STEP, LAST_STEP, hunt.family.steps):
        probe = np.where(points < 0.5, PROBE, -PROBE)  # inward, to stay in the cube
        probes = points[:, None] + np.eye(size + 1, size, -1) * probe[:, None]
        ratios, counted = hunt.visit(probes.reshape(-1, size), every=size + 1)
        aimed = np.nan_to_num(ratios.reshape(count, size + 1, -1)[range(count), :, goals], posinf=0, neginf=0)
        heights = np.arcsinh(1e9 * aimed)  # a signed logarithm, since ratios span many decades
        # A climber that has left the hypotheses goes back, and tries a shorter step.
        inside = np.isfinite(counted[range(count), goals])[:, None]
        kept = np.where(inside, points, kept)
        gradient = np.where(inside, np.clip((heights[:, 1:] - heights[:, :1]) / probe, -100, 100), gradient)
        caution = np.where(inside, np.minimum(1.5 * caution, 1), caution / 2)
        direction, state = update(gradient, state)
        points = np.clip(kept + step * caution * np.asarray(direction), 0, 1)
