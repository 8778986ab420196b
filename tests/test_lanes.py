"""The loop with the runs on the last axis, against plain `vmap`."""

import itertools
from dataclasses import dataclass, field
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback
from jax.experimental.sparse import BCOO
from random_operations import KINDS, pick, valid_call
from support import first_job

from ac_gq_jax import Rule, run
from ac_gq_jax.core.sampling import at_tick
from ac_gq_jax.jax_tools.jaxprs import reads, trace
from ac_gq_jax.jax_tools.pytrees import STATIC
from ac_gq_jax.jax_tools.runtime import cpu_options
from ac_gq_jax.sweep import devices, driver, lanes, programs
from ac_gq_jax.sweep.lane_shortcuts import SHORTCUTS, Value, shortcut
from ac_gq_jax.sweep.lanes import ANY_AXIS, MIN_RUNS, run_steps

pytestmark = pytest.mark.usefixtures("x64")
RUNS, TICKS = MIN_RUNS, 2
EVERY_RUN = (-1, -1)  # the key of an array that belongs to no call
# Where a step may find an array, with the axes that it has there beside its own.
HOMES = {"constant": (), "shared": (), "by_tick": (TICKS,), "lane": (RUNS,), "state": (RUNS,), "noise": (RUNS, TICKS)}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Shared:
    tables: dict
    finite: bool = field(metadata=STATIC)


def by_vmap(step, shared, lane, state, noise, first, end):
    def alone(lane, state, noise):
        return lax.fori_loop(first, end, lambda t, now: step(shared, lane, now, at_tick(noise, t), t), state)

    return jax.vmap(alone)(lane, state, noise)


def outputs_by(loop, calls, finite=True):
    """Return the last results of a step that makes these calls. Each is a function, and its (home, array) pairs."""
    arrays = {home: {} for home in HOMES} | {"lane": {EVERY_RUN: np.arange(RUNS)}}
    for i, (_, operands) in enumerate(calls):
        for j, (home, array) in enumerate(operands):
            arrays[home][i, j] = array

    def step(shared, lane, state, noise, tick):
        by_tick = at_tick(shared.tables["by_tick"], tick)
        found = jax.tree.map(jnp.asarray, arrays["constant"]) | shared.tables["shared"] | by_tick | lane | noise
        found |= state[0]
        results = [f(*(found[i, j] for j in range(len(given)))) for i, (f, given) in enumerate(calls)]
        # Beside an array that has every run, a result that has lost its runs is an error, and is not broadcast.
        return state[0], lax.optimization_barrier((results, lane[EVERY_RUN]))[0]

    def whole(shared, lane, state, noise, first, end):
        one = jax.vmap(lambda lane, state, noise: step(shared, lane, (state,), at_tick(noise, first), first))
        blank = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), jax.eval_shape(one, lane, state, noise)[1])
        return loop(step, shared, lane, (state, blank), noise, first, end)[1]

    shared = Shared({home: arrays[home] for home in ("shared", "by_tick")}, finite)
    compiled = jax.jit(whole, compiler_options=cpu_options(brief=True))
    return compiled(shared, arrays["lane"], arrays["state"], arrays["noise"], np.int64(0), np.int64(TICKS))


def assert_same(actual, expected, name=""):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), name
    if jnp.issubdtype(actual.dtype, jax.dtypes.prng_key):
        actual, expected = jax.random.key_data(actual), jax.random.key_data(expected)
    if not jnp.issubdtype(actual.dtype, jnp.inexact):
        np.testing.assert_array_equal(actual, expected, err_msg=name)
        return
    tolerance = 8 * float(jnp.finfo(actual.dtype).eps)  # only a quotient or a power rounds
    wide = np.complex128 if jnp.iscomplexobj(actual) else np.float64
    np.testing.assert_allclose(np.asarray(actual, wide), np.asarray(expected, wide), tolerance, tolerance, err_msg=name)


def random_calls(rng, kind, count, finite):
    """Return the calls as `outputs_by` takes them, and a description of each."""
    calls, names = [], []
    for _ in range(count):
        name, function, operands = valid_call(rng, kind)
        homes = [pick(rng, list(HOMES)) for _ in operands]
        given = [(home, one.draw(rng, HOMES[home], finite)) for home, one in zip(homes, operands, strict=True)]
        calls.append((function, given))
        names.append(f"{name} on {operands} from {homes}")
    return calls, names


@pytest.mark.slow
@pytest.mark.parametrize("finite", [True, False], ids=["finite", "with-nan"])
@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_random_steps_equal_vmap(kind, finite):
    calls, names = random_calls(np.random.default_rng([KINDS.index(kind), finite]), kind, 8, finite)
    ours, plain = (outputs_by(loop, calls, finite) for loop in (run_steps, by_vmap))
    for actual, expected, name in zip(ours, plain, names, strict=True):
        assert_same(actual, expected, name)


def by_run(values, dtype=None):
    return "state", np.resize(np.asarray(values, dtype), RUNS)


def shared(array):
    return "shared", np.asarray(array)


def _older_stream(seed):
    with jax.threefry_partitionable(False):
        older = jax.random.bits(jax.random.key(seed), (4,))
    return jnp.stack([older, jax.random.bits(jax.random.key(seed), (4,))])


def _through_a_ref(x):
    ref = jax.new_ref(jnp.zeros_like(x))
    before = ref[...]
    ref[...] = x
    return 10 * ref[...] + before


def _on_host(x):
    return jax.pure_callback(lambda x: np.cumsum(x, -1, np.int32), jax.typeof(x), x, vmap_method="expand_dims")


LONG, GRID, PLACES = np.arange(300.0), np.arange(12.0).reshape(4, 3), by_run(range(-9, 9), np.int32)
EDGES = {
    "apply": (lambda x, i: x.at[i].apply(lambda n: n + 1), [shared(GRID), PLACES]),
    "clipped set": (lambda x, i: x.at[i].set(-1, mode="clip"), [shared(GRID), PLACES]),
    "swapped axes": (
        lambda x, i: lax.scatter(x, jnp.stack([i, 0 * i]), -1.0, lax.ScatterDimensionNumbers((), (0, 1), (1, 0))),
        [shared(GRID), PLACES],
    ),
    "narrow index": (lambda x, i: lax.dynamic_slice(x, [i], [1]), [shared(LONG), by_run([3, 100, 250], np.uint8)]),
    "start before the first": (
        lambda x, new, i: lax.dynamic_update_slice(x, new[None], [i]),
        [shared(LONG), by_run([-1.0, -2.0]), shared(-302)],
    ),
    "start of a whole axis": (
        lambda x, i, j: lax.dynamic_slice(x, [i, j], [1, 3]),
        [shared(GRID), shared(np.int32(1)), PLACES],
    ),
    "long row": (lambda x, i: x[i], [shared(LONG.reshape(20, 3, 5)), by_run(range(-30, 30, 2), np.int32)]),
    "long row of a pair": (lambda x, i: x[i, i - 2], [shared(LONG.reshape(5, 4, 15)), PLACES]),
    "product in float32": (lambda x, y: lax.dot(x, y * x.T), [shared(np.float32(GRID)), by_run([1, 2], np.float32)]),
    "constant table with infinity": (lambda x, i: x[i], [("constant", np.where(GRID == 4, np.inf, GRID)), PLACES]),
    "bitcast": (lambda x: lax.bitcast_convert_type(x, jnp.int64), [("state", np.eye(RUNS, 2, dtype=np.int32))]),
    "sparse matrix": (lambda x, i: BCOO.fromdense(x * i, nse=12) @ x[0], [shared(GRID), PLACES]),
    "setting of the stream": (_older_stream, [by_run([1, 2, 3])]),
    "ref": (_through_a_ref, [by_run([1.0, 2.0])]),
    "callback": (lambda i: _on_host(jnp.stack([i, 3 * i])), [PLACES]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", EDGES)
def test_an_edge_equals_vmap(name):
    assert_same(*(outputs_by(loop, [EDGES[name]])[0] for loop in (run_steps, by_vmap)))


def _common_operations(x, n):
    entrywise = [jnp.abs, lax.neg, lax.sign, lax.floor, lax.is_finite, lax.square, lax.sqrt, lax.rsqrt, lax.exp]
    entrywise += [lax.expm1, lax.log, lax.log1p, lax.logistic, lax.tanh, lax.sin, lax.cos, lax.erf, lax.stop_gradient]
    whole = [lax.rem, lax.bitwise_xor, lax.shift_left, lax.shift_right_arithmetic, lax.shift_right_logical]
    along = [jnp.sum, jnp.max, jnp.min, jnp.all, jnp.any, jnp.argmax, jnp.argmin, jnp.cumsum, jnp.flip]
    return [
        *(function(x) for function in entrywise),
        *(function(n, n[0, 0]) for function in whole),
        *(function(n - 1, axis=axis) for function in along for axis in (0, 1)),
        *(x**2, ~n, jax.grad(lambda x: (x * x).sum())(x), x[1, ::2], x.T.reshape(-1), jnp.pad(x, 1)),
        *(
            jnp.concatenate([x, n], 1),
            jnp.stack([x, n], -1),
            x[n[0]],
            x[n[0, 0], n],
            lax.dynamic_slice(x, (1, 1), (2, 2)),
        ),
    ]


@pytest.mark.slow
def test_the_primitives_that_are_mapped_over_a_last_axis_equal_vmap():
    n = np.random.default_rng(0).integers(1, 4, (RUNS, 4, 3))
    names = {operation.primitive.name for operation in trace(_common_operations, n[0] / 4, n[0]).operations}
    assert ANY_AXIS - names == {"reshard"}  # which comes only inside a sweep's mesh
    call = (_common_operations, [("state", n / 4), ("lane", n)])
    jax.tree.map(assert_same, *(outputs_by(loop, [call]) for loop in (run_steps, by_vmap)))


def test_an_effect_happens_at_every_step_even_without_inputs_or_a_use():
    counter = itertools.count()
    count = partial(io_callback, lambda: np.int32(next(counter)), jax.ShapeDtypeStruct((), np.int32))

    def twice(x):
        count()
        return x + count()

    jax.block_until_ready(outputs_by(run_steps, [(twice, [by_run([0])])]))
    assert next(counter) == 2 * TICKS


def test_a_result_reads_what_reaches_it_through_a_ref():
    traced = trace(_through_a_ref, np.float32(1))
    assert reads(traced, traced.results, traced.arguments)


def test_a_parameter_that_no_shortcut_knows_is_left_to_vmap():
    inputs = [Value(jnp.ones(RUNS), True)] * 2
    assert shortcut(lax.add_p, {}, inputs) is not None
    assert shortcut(lax.add_p, {"rounding": "up"}, inputs) is None


def _tabular(task, params, x):
    q = params["q"]
    return {"q": jnp.zeros_like(q).at[x.state, x.action].set(x.reward).at[x.next_state].add(q[x.state])}


NETWORK = nn.Sequential([nn.Dense(4), nn.tanh, nn.Dense(1)])


def _fit_reward(task, params, x):
    return jax.grad(lambda p: -((x.reward - NETWORK.apply(p["w"], task.features[x.state, x.action])[0]) ** 2))(params)


TABULAR = Rule(
    start=lambda task, key: {"q": jnp.zeros((4, 3))}, update=_tabular, residuals=lambda task, p: {"size": p["q"]}
)
NEURAL = Rule(
    start=lambda task, key: {"w": NETWORK.init(key, task.features[0, 0])},
    update=_fit_reward,
    errors=lambda task, params: {"spread": NETWORK.apply(params["w"], task.features).var()},
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "options"),
    [
        ("gq", {"radius": 1}),
        ("gq", {"variant": "vr", "dtype": "float32"}),
        ("td", {"alpha_decay": 0.5}),
        ("q-learning", {}),
        ("sarsa", {}),
        (TABULAR, {"mdp": "garnet:4,3,2"}),
        (NEURAL, {"dtype": "float32"}),
    ],
    ids=lambda value: "own" if isinstance(value, Rule) else str(value),
)
def test_usual_rules_take_every_shortcut(monkeypatch, rule, options):
    taken, missed = set(), set()

    def watch(primitive, params, inputs):
        result = shortcut(primitive, params, inputs)
        at_one_place = primitive is lax.dynamic_slice_p and not any(start.by_run for start in inputs[1:])
        if primitive in SHORTCUTS and not at_one_place:
            (missed if result is None else taken).add(primitive.name)
        return result

    monkeypatch.setattr(lanes, "shortcut", watch)
    job, mesh = first_job(rule, **options)[1], devices.all_devices()
    runs = np.zeros(RUNS * mesh.size, int)
    arguments = (job.engine, *jax.tree.map(lambda leaf: leaf[runs], (job.lanes, job.names)))
    start, advance = programs.programs.__wrapped__(mesh)  # afresh, since an earlier trace would not be watched
    with jax.default_matmul_precision("highest"):
        advance.trace(*arguments, start.eval_shape(*arguments), np.int64(0), np.zeros(1, np.int64), np.int64(1))
    assert "dynamic_slice" in taken and not missed


@pytest.mark.slow
def test_a_network_in_float32_gives_the_same_in_any_batch(monkeypatch):
    found = []
    for size in (1, RUNS):
        monkeypatch.setattr(driver, "batch_size", lambda job, mesh, size=size: size * mesh.size)
        found.append(run(NEURAL, horizons=20, seeds=2, dtype="float32")["spread"])
    np.testing.assert_allclose(*found, rtol=1e-3)
