"""The size of a critic's arrays. Widths that are padded to one size share a compiled program."""

import math
from collections.abc import Callable, Sequence
from functools import cache

from ac_gq_jax.algorithms.neural.fast_critics import network_nanoseconds
from ac_gq_jax.algorithms.neural.products import tiled_size
from ac_gq_jax.core.parsers import Function
from ac_gq_jax.core.settings import Values

COMPILE_NANOSECONDS = 5e9
MEAN_STEP = 30  # sampled steps that one mean step costs, on a small MDP


def in_weights(cell: Values) -> bool:
    """Say whether no kernel can stand for the critic's weights."""
    return isinstance(cell["critic"], Function) or cell.get("fast_optimizer", "sgd") != "sgd"


def size(cell: Values) -> int | None:
    """Return the width that a cell's network is padded to, or None if it has no network of finite width."""
    # Zeros are idle only in the built-in network, and only under an optimiser that leaves them alone.
    if any(isinstance(cell.get(name), Function) for name in ("critic", "fast_optimizer")):
        return None if cell["critic"] == "linear" else cell["width"]
    return None if cell["twin"] and not in_weights(cell) else _sizes(cell).get(cell["width"])


def drawn(cell: Values) -> int | None:
    """Return the size of the network from whose first table a twin starts."""
    return max(_sizes(cell).values()) if cell["twin"] and not in_weights(cell) else None


def _sizes(cell: Values) -> dict[int, int]:
    listed = dict(cell["listed"])
    widths = tuple(width for width in listed.pop("width") if width < math.inf and cell["critic"] == "network")
    del listed["depth"]
    ticks = cell["seeds"] * sum(listed.pop("horizon")) * sum(listed.pop("inner_steps", (1,)))
    ticks *= math.prod(map(len, listed.values())) * (MEAN_STEP if cell["sampling"] == "mean" else 1)
    return _sizes_for(cell["depth"], widths, ticks)


@cache
def _sizes_for(depth: int, widths: tuple[int, ...], ticks: float) -> dict[int, int]:
    padded = padded_sizes(widths, lambda width: ticks * network_nanoseconds(16, depth, width))
    return {width: tiled_size(size) if depth > 1 else size for width, size in padded.items()}


def padded_sizes(widths: Sequence[int], nanoseconds: Callable[[int], float]) -> dict[int, int]:
    """Return the width that each width is padded to, for the least total time: each size costs one compilation."""
    widths = sorted(widths)
    best: list[tuple[float, dict[int, int]]] = [(0.0, {})]
    for end, size in enumerate(widths, 1):
        cost, first = min((best[i][0] + COMPILE_NANOSECONDS + (end - i) * nanoseconds(size), i) for i in range(end))
        best.append((cost, best[first][1] | dict.fromkeys(widths[first:end], size)))
    return best[-1][1]
