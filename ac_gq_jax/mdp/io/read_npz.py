"""MDPs from .npz files. Sizes are checked from the headers, and nothing is ever unpickled."""

import math
import zipfile
import zlib
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp.io.layouts import stated_layout
from ac_gq_jax.mdp.io.read_arrays import check_keys, check_shapes, read_arrays
from ac_gq_jax.mdp.limits import require_memory
from ac_gq_jax.mdp.model import MDP

MAKER = "ac-gq-jax"  # the mark in every file that we write, by which we know it again


def read_npz(path: Path, layout: str | None) -> MDP:
    """Return the MDP in a file written by `numpy.savez` or `numpy.savez_compressed`."""
    try:
        with zipfile.ZipFile(path) as archive:
            layout = layout or ("sas" if archive.comment == MAKER.encode() else None)  # a witness that we saved
            members = {name.removesuffix(".npy"): name for name in archive.namelist()}
            check_keys(members)
            headers = {key: _header(key, archive.open(name)) for key, name in members.items()}
            if "layout" in members and math.prod(headers["layout"][0]) == 1:
                layout = stated_layout(npy.read_array(archive.open(members["layout"])), layout)
            check_shapes({key: shape for key, (shape, _) in headers.items()}, layout or "sas")
            require_memory(sum(math.prod(shape) * dtype.itemsize for shape, dtype in headers.values()), "Unpacking it")
            arrays = {key: npy.read_array(archive.open(name), allow_pickle=False) for key, name in members.items()}
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise InputError(
            f"This is not an .npz archive, or it is damaged ({error}). "
            "Write it with numpy.savez(path, transition=..., reward=...)."
        ) from error
    return read_arrays(arrays, layout)


def _header(key: str, member: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    with member:
        read = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read(member)
    if dtype.hasobject:
        raise InputError(
            f"{key} holds pickled Python objects, which are never loaded because they can run code. "
            "Save it as a dense array of numbers."
        )
    return shape, dtype
