"""TDC with a ridge on ω, from Ghiassian, Patterson, Garg, Gupta, White and White, "Gradient Temporal-Difference
Learning with Regularized Corrections" (2020).

It is TDC at a ridge of 0, and tends to TD as the ridge grows. Where it is stable, which off-policy needs ω to move fast
enough and the ridge to be small enough, steps of 1/√T make the mean squared errors over T steps fall as 1/√T.
"""

from ac_gq_jax.algorithms._gradient_td import gradient_td
from ac_gq_jax.algorithms.tdc import direction
from ac_gq_jax.core.settings import Setting

RULE = gradient_td(direction, ridge=Setting(1.0, "ω also moves along −ridge·ω", low=0))
