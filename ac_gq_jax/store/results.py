"""Results as netCDF files, which `xarray.open_dataset` reads without this package."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path

import xarray as xr

from ac_gq_jax.errors import InputError
from ac_gq_jax.store.files import atomically
from ac_gq_jax.store.mdps import pad_mdps, unpad_mdps
from ac_gq_jax.store.netcdf import decode, encode
from ac_gq_jax.store.upgrades import upgrade_experiment

FORMAT_VERSION = 3
REMEDY = "Choose another --out, or pass --force to overwrite it."
HDF5 = b"\x89HDF"  # how a netCDF4 file starts


def save(dataset: xr.Dataset, path: Path) -> None:
    """Write a result, whole or not at all."""
    stored = encode(unpad_mdps(dataset).assign_attrs(format_version=FORMAT_VERSION))
    with atomically(path) as temporary:
        stored.to_netcdf(temporary, engine="scipy")


def load(path: Path) -> xr.Dataset:
    """Read a result of this release or an earlier one, also after xarray has saved it again."""
    engine = _engine(path)
    with _reading(path):
        dataset = decode(xr.load_dataset(path, engine=engine))
    if not isinstance(dataset.attrs.get("format_version"), Integral):
        raise InputError(f"{path} is a netCDF file, but not a result of ac-gq.")
    if dataset.attrs["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} has format version {dataset.attrs['format_version']}. Upgrade ac-gq-jax to read it.")
    with _reading(path):
        return pad_mdps(upgrade_experiment(dataset))


def finished(path: Path, *, force: bool) -> xr.Dataset | None:
    """Return the result that is in the way at `path`, if any. Refuse to go on if something else is."""
    try:
        return None if force or not path.exists() else load(path)
    except InputError as error:
        raise InputError(f"{error} {REMEDY}") from error


def in_the_way(path: Path, what: str) -> InputError:
    return InputError(f"{path} holds a finished result of {what}. {REMEDY}")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except ImportError as error:  # h5netcdf can be installed without h5py
        raise _needs_engine(path) from error
    except (TypeError, ValueError, LookupError, OverflowError, OSError) as error:
        raise InputError(f"{path} is not a stored result, or is damaged.") from error


def _engine(path: Path) -> str:
    with open(path, "rb") as file:
        if file.read(len(HDF5)) != HDF5:
            return "scipy"
    for engine in ("netcdf4", "h5netcdf"):
        if engine in xr.backends.list_engines():
            return engine
    raise _needs_engine(path)


def _needs_engine(path: Path) -> InputError:
    return InputError(
        f"{path} is a netCDF4 file, and no reader of that format is installed. "
        'Run `pip install netCDF4`, or save it with to_netcdf(..., engine="scipy").'
    )
