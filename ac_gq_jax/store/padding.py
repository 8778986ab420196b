"""Arrays of different shapes in one, with blanks for what the smaller ones lack."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike, NDArray


def blank(shape: tuple[int, ...], like: np.dtype) -> NDArray:
    """Return an array of missing values: NaN, False or no text."""
    return np.full(shape, "", object) if like.kind in "UO" else np.full(shape, False if like.kind == "b" else np.nan)


def padded(arrays: Sequence[NDArray | None], shape: tuple[int, ...] = (), dtype: DTypeLike = float) -> NDArray:
    """Stack arrays, each padded to `shape`, or else to the largest. None stands for one that is all blanks."""
    shape = shape or largest([array.shape for array in arrays if array is not None])
    stack = blank((len(arrays), *shape), np.dtype(dtype))
    for layer, array in zip(stack, arrays, strict=True):
        if array is not None:
            layer[tuple(map(slice, array.shape))] = array
    return stack


def largest(shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    """Return the least shape that holds each of these."""
    return tuple(max(sizes) for sizes in zip(*shapes, strict=True))


def extent(array: NDArray) -> tuple[int, ...]:
    """Return the shape of an array of floats or text, without the blanks at the end of each axis."""
    filled = ~np.isnan(array) if array.dtype.kind == "f" else array != ""
    if not filled.any():
        return (0,) * array.ndim
    axes = set(range(array.ndim))
    return tuple(int(np.flatnonzero(filled.any(tuple(axes - {axis})))[-1]) + 1 for axis in range(array.ndim))
