"""Section 2: Assumptions 2.1 to 2.9, on the problem at hand, with a tanh critic and a tabular actor with a floor."""

import math
from dataclasses import replace
from functools import lru_cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array
from numpy.typing import NDArray
from scipy.special import ndtr

from ac_gq_jax import actor_critic as ac
from ac_gq_jax.actor_critic.actor import action_law
from ac_gq_jax.actor_critic.approximation import worst_approximation_error
from ac_gq_jax.actor_critic.critic import ACTIVATIONS, Critic, Layers
from ac_gq_jax.claims.ac.constants import policy_constants
from ac_gq_jax.claims.claim import UNSURE_READING, Result, assumption, finding
from ac_gq_jax.claims.scenario import TOO_SLOW, Scenario
from ac_gq_jax.mdp import MDP, mixing, q_values, stationary_law
from ac_gq_jax.search.program import quick_jit

DEFAULT_RADIUS = 30.0
POLICIES, DRAWS, FIT_STEPS, FIT_PAIRS = 3, 256, 150, 128
BLOCK = 1024  # rows of a Jacobian at once
NUDGE = 0.01  # of θ, for the derivatives of ŵ
NOT_IMPLIED = "Section 2.5 says that positive policies imply this. They do not, but the theorem assumes it anyway."
TRIED = f"The constants are the worst of {POLICIES} policies, and others may be worse."


def radius_of(on: Scenario) -> float:
    """Return σ_w."""
    return DEFAULT_RADIUS if on.radius is None else on.radius


@lru_cache(maxsize=1)
def _critic(on: Scenario) -> Critic:
    return quick_jit(lambda x: ac.make_critic(jax.random.key(0), x, width=on.width, depth=on.depth))(on.mdp.features)


def _thetas(on: Scenario) -> NDArray:
    """Return the uniform policy's θ, and those of some random policies that lean hard on one action."""
    thetas = 5 * np.random.default_rng(0).standard_normal((POLICIES, *on.mdp.available.shape))
    thetas[0] = 0
    return thetas


@lru_cache(maxsize=1)
def _policies(on: Scenario) -> tuple[NDArray, NDArray]:
    """Return the policies of `_thetas`, and their stationary laws."""

    def solve(mdp: MDP, theta: Array) -> tuple[Array, Array]:
        policy = ac.policy(ac.make_actor(mdp, floor=on.floor), theta)
        return policy, stationary_law(mdp, policy)

    return jax.device_get(quick_jit(jax.vmap(solve, (None, 0)))(on.mdp, _thetas(on)))


def _smooth_fits(on: Scenario) -> tuple[NDArray, NDArray]:
    """Return ŵ_θ and its largest error, at five points along a line through θ = 0.

    Many weights fit equally well, so we choose: ŵ_θ is where projected gradient descent from w₀ ends, on the squared
    error of at most `FIT_PAIRS` pairs.
    """
    direction, descent = _thetas(on)[1], optax.sgd(0.5 / max(on.feature_norm, 1) ** 2, momentum=0.9)
    line = NUDGE * np.arange(-2, 3)[:, None, None] * direction / np.linalg.norm(direction)
    fitted = tuple(np.random.default_rng(0).permutation(np.argwhere(on.mdp.available))[:FIT_PAIRS].T)

    def fit(mdp: MDP, critic: Critic, theta: Array) -> tuple[Array, Array]:
        q_star = q_values(mdp, ac.policy(ac.make_actor(mdp, floor=on.floor), theta), on.gamma)

        def loss(w: Layers) -> Array:
            return jnp.mean((ac.q_value(critic, w, *fitted) - q_star[fitted]) ** 2) / 2

        def step(_: Array, carry: tuple) -> tuple:
            w, state = carry
            move, state = descent.update(jax.grad(loss)(w), state)
            return ac.project(optax.apply_updates(w, move), radius_of(on), critic.initial), state

        w, _ = jax.lax.fori_loop(0, FIT_STEPS, step, (critic.initial, descent.init(critic.initial)))
        error = jnp.where(mdp.available, ac.q_table(critic, w) - q_star, 0)
        return jnp.concatenate([layer.ravel() for layer in w]), jnp.abs(error).max()

    return jax.device_get(quick_jit(jax.vmap(fit, (None, None, 0)))(on.mdp, _critic(on), line))


@assumption("ac.assumption-2.1", "|r| ≤ r_max", by_construction="every finite MDP has an r_max")
def assumption_2_1(on: Scenario) -> Result:
    return finding(math.isfinite(on.r_max), "a reward is not finite", r_max=on.r_max)


@assumption("ac.assumption-2.2", "‖x⁽⁰⁾‖ ≤ 1; σ is Lipschitz and smooth; |b_r| ≤ 1; w₀ is i.i.d. N(0, 1)")
def assumption_2_2(on: Scenario) -> Result:
    critic, grid = _critic(on), np.linspace(-8, 8, 1601)
    slopes = np.gradient(np.asarray(ACTIVATIONS[critic.activation](jnp.asarray(grid))), grid)
    L_sigma, H_sigma = np.abs(slopes).max(), np.abs(np.gradient(slopes, grid)).max()
    levels = np.sort(ndtr(np.concatenate([np.ravel(layer) for layer in jax.device_get(critic.initial)])))
    distance = np.abs(levels - np.linspace(0, 1, len(levels))).max() * len(levels) ** 0.5  # Kolmogorov's statistic
    conditions = {
        f"an input has norm {on.feature_norm:.4g}": on.unit_features,
        "the activation has a kink": H_sigma < 10 * L_sigma,
        "an output weight exceeds 1": np.abs(np.asarray(critic.head)).max() <= 1,
        "the first weights are not standard normal": distance < 2.2,  # exceeded by chance once in 8000 times
    }
    failed = [text for text, met in conditions.items() if not met]
    return finding(not failed, "; ".join(failed), largest_input=on.feature_norm, L_sigma=L_sigma, H_sigma=H_sigma)


@assumption("ac.assumption-2.3", "at w₀, each entry of each layer x⁽ᵏ⁾ is Õ(1) in the width m")
def assumption_2_3(on: Scenario) -> Result:
    def largest_entry(critic: Critic, width: Array) -> Array:
        # A narrow critic is a corner of a wide one, and the identity as a head reads out a whole layer.
        active = jnp.arange(on.width) < width
        w = tuple(layer * active for layer in critic.initial)
        cut = [replace(critic, initial=w[: k + 1], head=jnp.eye(on.width), width=width) for k in range(on.depth)]
        return jnp.abs(jnp.stack([ac.q_table(each, each.initial) for each in cut])).max()

    widths = np.ceil(on.width / np.array([8.0, 4, 2, 1]))
    sizes = np.asarray(quick_jit(jax.vmap(largest_entry, (None, 0)))(_critic(on), widths))
    slope = np.polyfit(np.log(widths), np.log(np.maximum(sizes, 1e-300)), 1)[0]
    return finding(slope <= 0.1, "the entries grow with the width", largest_entry=sizes[-1], slope_in_width=slope)


@assumption(
    "ac.assumption-2.4",
    "π is L_π-Lipschitz and ln π is L′-Lipschitz",
    gap="Lemma C.12 also needs ∇ln π to be Lipschitz, which it is for this actor.",
    note=f"The constants are those of a softmax over a table, tried on {DRAWS} random θ.",
)
def assumption_2_4(on: Scenario) -> Result:
    def slopes(mdp: MDP, logits: Array, pair: Array) -> Array:
        state = replace(ac.make_actor(mdp, floor=on.floor), available=mdp.available[pair[0]][None])
        chance, gradient = jax.value_and_grad(lambda theta: action_law(state, theta, 0)[pair[1]])(logits[None])
        return jnp.linalg.norm(gradient) / jnp.array([1, chance])

    rng = np.random.default_rng(0)
    logits, pairs = 2 * rng.standard_normal((DRAWS, on.mdp.actions)), rng.choice(np.argwhere(on.mdp.available), DRAWS)
    seen = np.asarray(quick_jit(jax.vmap(slopes, (None, 0, 0)))(on.mdp, logits, pairs)).max(0)
    L_pi, L_log = policy_constants(on.floor)
    met = seen[0] <= L_pi and seen[1] <= L_log
    return finding(met, "the policy is too steep", L_pi=L_pi, L_log=L_log, L_pi_seen=seen[0], L_log_seen=seen[1])


@assumption(
    "ac.assumption-2.5",
    "for every θ, some ŵ_θ has ‖Q(ŵ_θ) − Q*‖_∞ ≤ ε",
    gap="The proofs take ŵ_θ in W. The abstract says so, but this assumption does not.",
    by_construction="it only defines ε",
    note=f"We estimate ε by fitting within W, for {POLICIES} policies.",
)
def assumption_2_5(on: Scenario) -> Result:
    def worst_error(mdp: MDP, critic: Critic, policies: Array) -> Array:
        targets = jax.vmap(lambda policy: q_values(mdp, policy, on.gamma))(policies)
        table, radius = partial(ac.q_table, critic), jnp.asarray(radius_of(on))
        return worst_approximation_error(table, critic.initial, radius, targets, mdp.available)

    arguments = jax.device_get((on.mdp, _critic(on), _policies(on)[0]))
    with jax.enable_x64(False):  # several times faster on a large MDP, and enough for an estimate
        epsilon = float(jax.jit(worst_error)(*jax.tree.map(jnp.array, arguments)))
    return finding(np.isfinite(epsilon), "the fit diverged", epsilon=epsilon, radius=radius_of(on))


@assumption(
    "ac.assumption-2.6",
    "each entry of ŵ_θ has a bounded gradient, and a Hessian that is bounded above",
    gap="Lemma C.18 needs the Hessians bounded on both sides.",
    note="ŵ_θ is a fit by gradient descent, whose differences must converge along one line through θ = 0.",
)
def assumption_2_6(on: Scenario) -> Result:
    w, errors = _smooth_fits(on)
    slope = np.linalg.norm(w[3] - w[1]) / (2 * NUDGE)
    fine, coarse = ((w[2 + k] - 2 * w[2] + w[2 - k]) / (k * NUDGE) ** 2 for k in (1, 2))
    seen = {"L_w_seen": slope, "H_w_seen": np.linalg.norm(fine), "fit_error": errors.max()}
    met = np.linalg.norm(fine - coarse) <= 0.1 * np.linalg.norm(fine) + 1e-6
    return finding(met, "our choice of ŵ_θ is not smooth in θ", **seen)


def _jacobian_spectrum(critic: Critic, pairs: NDArray) -> NDArray:
    """Return the squared singular values of ∇Q at w₀, in ascending order."""

    @jax.jit
    def gram(critic: Critic, pairs: Array) -> Array:
        gradient = partial(jax.grad(ac.q_value, 1), critic, critic.initial)
        rows = jnp.hstack([layer.reshape(len(pairs), -1) for layer in jax.vmap(gradient)(*pairs.T)])
        return rows.T @ rows

    return np.linalg.eigvalsh(
        sum(np.asarray(gram(critic, pairs[at : at + BLOCK])) for at in range(0, len(pairs), BLOCK))
    )


@assumption(
    "ac.assumption-2.7",
    "‖Q(w) − Q(ŵ_θ)‖ ≥ λ′‖w − ŵ_θ‖",
    gap="It fails once weights outnumber pairs, so the width cannot grow on a fixed MDP.",
    note="Checked to first order, at w₀: λ′ is then the Jacobian's smallest singular value.",
)
def assumption_2_7(on: Scenario) -> Result:
    critic, pairs = _critic(on), np.argwhere(on.mdp.available)
    weights = sum(layer.size for layer in critic.initial)
    sizes = {"weights": weights, "pairs": len(pairs)}
    if weights > len(pairs):
        return finding(False, f"{weights} weights and only {len(pairs)} pairs: some move of w leaves Q still", **sizes)
    spectrum = _jacobian_spectrum(critic, pairs)
    if spectrum[0] <= 1e-13 * spectrum[-1]:
        return finding(False, "the Jacobian of Q is singular, to within rounding", **sizes)
    return finding(True, "", **sizes, regularity=spectrum[0] ** 0.5)


@assumption("ac.assumption-2.8", "‖p_t − μ′‖₁ ≤ Cρᵗ for every θ, start and t", gap=NOT_IMPLIED, note=TRIED)
def assumption_2_8(on: Scenario) -> Result:
    # With a floor, every policy makes the same moves possible, so all have the same classes and period.
    if obstacle := on.long_run(on.mdp.available)[1]:
        return finding(False, obstacle)
    time = max(mixing(on.mdp, policy).time for policy in _policies(on)[0])
    if math.isinf(time):
        return finding(False, TOO_SLOW)
    return finding(True, "", C=4.0, rho=0.5 ** (1 / max(time, 1)), mixing_time=time)


@assumption(
    "ac.assumption-2.9",
    "μ′ ≥ μ_min > 0 for every θ",
    gap=f"{NOT_IMPLIED} Lemma C.3 needs the bound on pairs, not states. {UNSURE_READING}",
    note=TRIED,
)
def assumption_2_9(on: Scenario) -> Result:
    recurrent, obstacle = on.long_run(on.mdp.available)
    if recurrent is None:
        return finding(False, obstacle)
    if not recurrent.all():
        return finding(False, f"{np.sum(~recurrent)} of the {on.mdp.states} states are left for good, so μ′ is 0 there")
    laws = _policies(on)[1]
    return finding(True, "", mu_min_states=laws.sum(-1).min(), mu_min_pairs=laws[:, on.mdp.available].min())
