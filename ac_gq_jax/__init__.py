"""Exact-error reproduction of the finite-time rates of Greedy-GQ and neural actor-critic.

Where to start reading:

- one step of any rule: `take_step`, in `core/step.py`;
- the projection onto a ball: `project`, in `jax_tools/projection.py`;
- the TD error: `td_error`, in `greedy_gq/equations.py`, in `actor_critic/updates.py` and, for TD(λ), in
  `algorithms/_evaluation.py`;
- the rules, one a file: `algorithms/`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ac_gq_jax.algorithms import get_rule
    from ac_gq_jax.algorithms.neural.critics import critic_value
    from ac_gq_jax.claims import check_claims
    from ac_gq_jax.cli import run_script
    from ac_gq_jax.core.clock import Clock, Every
    from ac_gq_jax.core.general_settings import GENERAL_SETTINGS
    from ac_gq_jax.core.rule import Caveat, Diagnostic, Records, Rule, Sample, Task
    from ac_gq_jax.core.sampling import Law, Sampler, Source
    from ac_gq_jax.core.settings import Setting
    from ac_gq_jax.errors import InputError
    from ac_gq_jax.jax_tools.runtime import use_machine
    from ac_gq_jax.report.plots import plot_rates
    from ac_gq_jax.reproduction import plot, reproduce
    from ac_gq_jax.runs.binding import Simulation, bind
    from ac_gq_jax.runs.commands import predict, run
    from ac_gq_jax.search.counterexamples import falsify
    from ac_gq_jax.search.divergence import worst
    from ac_gq_jax.search.maxima import maximise
    from ac_gq_jax.verdicts.judge import fit_rates, second_half
    from ac_gq_jax.verdicts.rates import Rate, fit_rate

__all__ = [
    "GENERAL_SETTINGS",
    "Caveat",
    "Clock",
    "Diagnostic",
    "Every",
    "InputError",
    "Law",
    "Rate",
    "Records",
    "Rule",
    "Sample",
    "Sampler",
    "Setting",
    "Simulation",
    "Source",
    "Task",
    "bind",
    "check_claims",
    "critic_value",
    "falsify",
    "fit_rate",
    "fit_rates",
    "get_rule",
    "maximise",
    "plot",
    "plot_rates",
    "predict",
    "reproduce",
    "run",
    "run_script",
    "second_half",
    "use_machine",
    "worst",
]

# Loaded on first use, so that `ac-gq --help` and `use_machine` come before JAX.
_MODULES = {
    "Caveat": "core.rule",
    "Clock": "core.clock",
    "Diagnostic": "core.rule",
    "Every": "core.clock",
    "GENERAL_SETTINGS": "core.general_settings",
    "InputError": "errors",
    "Law": "core.sampling",
    "Rate": "verdicts.rates",
    "Records": "core.rule",
    "Rule": "core.rule",
    "Sample": "core.rule",
    "Sampler": "core.sampling",
    "Setting": "core.settings",
    "Simulation": "runs.binding",
    "Source": "core.sampling",
    "Task": "core.rule",
    "bind": "runs.binding",
    "check_claims": "claims",
    "critic_value": "algorithms.neural.critics",
    "falsify": "search.counterexamples",
    "fit_rate": "verdicts.rates",
    "fit_rates": "verdicts.judge",
    "get_rule": "algorithms",
    "maximise": "search.maxima",
    "plot": "reproduction",
    "plot_rates": "report.plots",
    "predict": "runs.commands",
    "reproduce": "reproduction",
    "run": "runs.commands",
    "run_script": "cli",
    "second_half": "verdicts.judge",
    "use_machine": "jax_tools.runtime",
    "worst": "search.divergence",
}


def __getattr__(name: str) -> Any:
    if name in ("mdp", "greedy_gq", "actor_critic"):
        return import_module(f"{__name__}.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
