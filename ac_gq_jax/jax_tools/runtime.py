"""JAX's settings: the process-wide ones that make sweeps fast, and the local ones that fix their numbers."""

import gc
import logging
import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ac_gq_jax.jax_tools.control_groups import cpu_quotas

# Lets XLA compile a loop of small operations as one function, instead of dispatching each operation.
SMALL_LOOPS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=100000000"
# Linux allows a process 65,530 memory maps. Each compiled program holds many, and XLA crashes when they run out.
MOST_MAPS = 50_000
NEWER_GENERATOR = "xla_cpu_use_fusion_emitters"
# XLA aborts on a flag that it does not know.
TESTED_JAXLIB = ("0.10.", "0.11.")
# jaxlib splits a larger batch of solves over its CPU threads, and waits. Two such batches at once can hold every
# thread, and wait for ever. So the solves under one vmap total at most this much, counting size n as n³.
BATCHED_WORK = 2**17


def tested_jaxlib() -> bool:
    """Say whether this XLA is known to take our options."""
    return version("jaxlib").startswith(TESTED_JAXLIB)


def _has_older_generator() -> bool:
    return version("jaxlib").startswith("0.10.")


def compile_quickly() -> None:
    """Make the older code generator this process's default. Experiments compile many small programs of their own."""
    flags = os.environ.get("XLA_FLAGS", "")
    if _has_older_generator() and NEWER_GENERATOR not in flags and not _started():
        os.environ["XLA_FLAGS"] = f"{flags} --{NEWER_GENERATOR}=false".strip()


def cpu_options(*, brief: bool = False, long_arrays: bool = False) -> dict[str, Any]:
    """Return XLA's options for one of our CPU programs. They change nothing outside it.

    A `brief` program runs for less time than careful compilation would take.
    """
    # Level 3 unrolls a loop over 20 runs, which level 2 vectorises. Level 0 rounds normal draws differently.
    options: dict[str, Any] = {"xla_backend_optimization_level": 1 if brief else 2}
    # The older code generator takes half the time, but does not vectorise an array's update in place.
    if _has_older_generator():
        options |= {NEWER_GENERATOR: long_arrays}
    if tested_jaxlib():
        options |= {
            "xla_cpu_experimental_ynn_fusion_type": "",  # library calls keep a loop from being fused
            "xla_disable_hlo_passes": "tree_reduction_rewriter",  # it makes short sums slow
            "xla_cpu_prefer_vector_width": 512,  # where the CPU has them; the default is 256 bits
            "xla_cpu_parallel_codegen_split_count": 1,  # each part repeats some work, and the cores are busy anyway
        }
    return options


def has_avx512() -> bool:
    """Say whether XLA has vectors of 512 bits here. It only chooses between two forms that give the same numbers."""
    import numpy as np

    found = str(np.show_config(mode="dicts")["SIMD Extensions"].get("found"))
    return ("AVX512" in found or "X86_V4" in found) and "xla_cpu_max_isa=AVX2" not in os.environ.get("XLA_FLAGS", "")


def default_options() -> dict[str, Any]:
    """Return the options that undo, for one CPU program, what `use_machine` sets for all."""
    return {"xla_backend_extra_options": ""} if tested_jaxlib() else {}


@contextmanager
def exact_mode() -> Iterator[None]:
    """Allow float64 and draw JAX's default random streams in this thread, whatever the process's settings are."""
    import jax

    with jax.enable_x64(True), jax.threefry_partitionable(True), jax.default_prng_impl("threefry2x32"):
        yield


@contextmanager
def on_host() -> Iterator[None]:
    """Compute at once on the CPU, in full precision, even while a caller is traced. Each thread enters it itself."""
    import jax

    add_host_platform()
    try:
        device = jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX was started with an accelerator alone
        device = None
    with exact_mode(), jax.default_device(device), jax.default_matmul_precision("highest"), jax.core.eval_context():
        yield


def use_machine() -> None:
    """Use every core, fuse small loops and cache compiled programs, as the `ac-gq` command does.

    Call it before JAX computes anything: later, only the cache and the limit on BLAS threads take effect.
    Your own XLA flags, count of devices, count of BLAS threads and cache are kept.
    """
    _limit_blas()
    _prepare_devices()
    _cache_programs()


@cache
def add_host_platform() -> str | None:
    """If JAX is about to start without the CPU, where errors are solved, add it. Return the list that lacked it."""
    import jax

    asked = jax.config.values["jax_platforms"]
    if not asked or "cpu" in asked.split(",") or _started():
        return None
    jax.config.update("jax_platforms", f"{asked},cpu")  # the first stays the default
    return asked


def usable_cores() -> int:
    """Return how many cores this process can keep busy. A container sees all of the host's, whatever its quota."""
    visible = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min([visible, *map(math.ceil, cpu_quotas())])


def _started() -> bool:
    from jax._src.xla_bridge import backends_are_initialized  # every public way to ask starts JAX

    return backends_are_initialized()


def _limit_blas() -> None:
    """Each core has its own runs. BLAS threads would only spin beside them."""
    if "OPENBLAS_NUM_THREADS" not in os.environ:
        from threadpoolctl import threadpool_limits

        os.environ["OPENBLAS_NUM_THREADS"] = "1"  # read by a library when it is loaded
        threadpool_limits(1, user_api="blas")  # for those that already are


@cache
def _prepare_devices() -> None:
    """Set what JAX reads only once, when it starts."""
    import jax

    if _started():
        logging.getLogger("ac_gq_jax").warning(
            "JAX had already started, so use_machine() cannot spread runs over the cores or fuse small loops, and "
            "sweeps may be slower. Their numbers are the same. For full speed, call it before JAX computes anything."
        )
        return
    add_host_platform()
    flags = os.environ.get("XLA_FLAGS", "")
    if tested_jaxlib() and "xla_backend_extra_options" not in flags:
        os.environ["XLA_FLAGS"] = f"{flags} {SMALL_LOOPS}".strip()
    if "xla_force_host_platform_device_count" not in flags and jax.config.values["jax_num_cpu_devices"] < 0:
        jax.config.update("jax_num_cpu_devices", usable_cores())
    # Once one thread has filled a core's queue of 32 programs, another thread's sweep over all cores deadlocks.
    jax.config.update("jax_cpu_enable_async_dispatch", False)


def _cache_programs() -> None:
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ac-gq-jax")
        try:
            _make_private(folder)
        except OSError as error:
            logging.getLogger("ac_gq_jax").warning("Compiled programs are not cached: %s. Set XDG_CACHE_HOME.", error)
            return
        jax.config.update("jax_compilation_cache_dir", str(folder))
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _make_private(folder: Path) -> None:
    """Whoever can write a cached program can run code as its reader, so what others could have written is dropped."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if sys.platform == "win32":
        return
    status = folder.stat()
    if status.st_uid != os.geteuid():
        raise PermissionError(f"{folder} belongs to another user")
    folder.chmod(0o700)
    if status.st_mode & 0o022:
        for program in [*folder.glob("*-cache"), *folder.glob("*-checked")]:
            program.unlink(missing_ok=True)


def make_room_for_programs(most_maps: int = MOST_MAPS) -> None:
    """Drop JAX's compiled programs if the process holds very many. Those that are used again are loaded again."""
    import jax

    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > most_maps:
        jax.clear_caches()
        gc.collect()
