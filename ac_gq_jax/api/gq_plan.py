"""Greedy-GQ's sweeps."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ac_gq_jax.algorithm import Algorithm, Knobs, cast
from ac_gq_jax.analysis.prediction import NotPredictable
from ac_gq_jax.api.plan import Cell, Plan, scalar
from ac_gq_jax.api.settings import GQSettings
from ac_gq_jax.errors import InputError
from ac_gq_jax.greedy_gq.equations import make_problem
from ac_gq_jax.greedy_gq.referee import GQDynamics, GQReferee
from ac_gq_jax.greedy_gq.side_by_side import MAX_FEATURES, SideBySide
from ac_gq_jax.greedy_gq.variants import MiniBatch, Nested, Vanilla, VarianceReduced
from ac_gq_jax.mdp.alias import make_alias_sampler
from ac_gq_jax.mdp.limits import require_entries
from ac_gq_jax.mdp.sampling import all_transitions, transition_law

SECTION_V_BATCH = {"minibatch": 30, "nested": 5, "vr": 30}
DEPENDENT = 1e-12  # ratio of the extreme eigenvalues of C, scaled to a unit diagonal


class GQPlan(Plan[GQSettings]):
    name = "gq"
    averages = ("grad_norm_sq", "tracking_error", "objective")
    dims = dict.fromkeys(("final_theta", "output_theta", "theta_curve", "omega_curve"), ("feature",))

    def __init__(self, settings: GQSettings) -> None:
        if settings.variant != "vanilla" and settings.batch is None:
            settings = replace(settings, batch=(SECTION_V_BATCH[settings.variant],))
        super().__init__(settings, off_policy=True)
        self.other_curves = ("theta", "omega") if settings.iterates else ()
        count = self.mdp.features.shape[-1]
        require_entries(count**2, f"The covariance of {count:,} features")
        self.problem = jax.device_get(jax.jit(make_problem)(self.arrays, self.gamma))
        _check_rank(self.problem.covariance)
        if (norm := np.linalg.norm(self.mdp.features, axis=-1).max()) > 1 + 1e-6:
            self.notes.append(f"The features' norms reach {norm:.3g}, and Assumption 2 needs at most 1.")
        self.sampler = make_alias_sampler(self.arrays, settings.sampling)
        self.theta0: Any = np.full(count, settings.theta0)

    def knobs(self, cell: Cell) -> Knobs:
        return super().knobs(cell)._replace(sigma=cell["sigma"])

    def shape(self, cell: Cell) -> tuple[int, ...]:
        return cell.get("batch", 1), cell["outer_batch"], cell["inner_steps"]

    def algorithm(self, shape: tuple[int, ...]) -> Algorithm:
        settings = self.settings
        batch, outer_batch, inner_steps = (scalar(size if size < np.inf else 1, np.int64) for size in shape)
        switches = (scalar(on, bool) for on in (settings.nested_omega == "printed", *np.isinf(shape[:2])))
        common = (self.problem, self.sampler, self.theta0, scalar(min(settings.radius) < np.inf, bool))
        variants: dict[str, Algorithm] = {
            "vanilla": (SideBySide if len(self.theta0) <= MAX_FEATURES else Vanilla)(*common),
            "minibatch": MiniBatch(*common, batch),
            "nested": Nested(*common, batch, outer_batch, inner_steps, *switches),
            "vr": VarianceReduced(*common, batch, capacity=max(1 << int(batch).bit_length(), 1024)),
        }
        return cast(variants[settings.variant], settings.dtype)

    def referee(self) -> GQReferee:
        return GQReferee(self.arrays, self.problem)

    def dynamics(self, cell: Cell) -> GQDynamics:
        if self.settings.variant not in ("vanilla", "minibatch"):
            raise NotPredictable("it covers the vanilla and mini-batch variants only")
        transitions = all_transitions(self.arrays, next_actions=False)
        law = jax.jit(transition_law, static_argnames="next_actions")(
            self.arrays, self.arrays.behaviour, transitions, next_actions=False
        )
        markov = self.settings.sampling == "markov"
        return GQDynamics(
            self.problem, self.theta0, transitions, law, scalar(cell.get("batch", 1)), markov, self.mdp.states
        )

    def claims(self, cell: Cell) -> dict[str, tuple[float | None, float]]:
        """Theorem 1 and Lemma 5. Theorem 2's floors leave the batch variants no exponent of T alone."""
        a, b, logs = cell["alpha_power"], cell["beta_power"], float(self.settings.sampling == "markov")
        covered = self.settings.variant == "vanilla" and 0.5 <= a <= 1 and 0 < b <= a
        return {
            "grad_norm_sq": (round(max(a - 1, b - 1, -b), 12) if covered else None, logs),
            "tracking_error": (round(max(b - 1, -b), 12) if covered else None, logs),
        }


def _check_rank(covariance: Any) -> None:
    scale = np.sqrt(np.maximum(np.diag(covariance), 1e-300))
    spectrum = np.linalg.eigvalsh(covariance / np.outer(scale, scale))
    if (rank := int((spectrum > DEPENDENT * spectrum[-1]).sum())) < len(spectrum):
        raise InputError(
            f"The {len(spectrum)} features are linearly dependent on the pairs that the behaviour policy visits: their "
            f"rank is {rank}, so C is singular (Assumption 1). Use fewer or independent ones, as in "
            f"--features gaussian:{max(rank, 1)}."
        )
