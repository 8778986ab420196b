"""What an experiment ran, in words that come from its stored settings."""

import itertools
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from ac_gq_jax.core.parsers import IN_MEMORY
from ac_gq_jax.core.settings import Values
from ac_gq_jax.core.step_formulas import STEPS, step_formula

SYMBOLS = {"gamma": "γ", "sigma": "σ", "theta0": "θ₀", "trace": "λ", "horizons": "T", "widths": "m"}
OFF = (None, 0, "inf")  # 0 is False too
USUAL = {"judge": "average", "episodic": True, "variant": "vanilla", "optimizer": "sgd", "fast_optimizer": "sgd"}
MOST = 4  # more numbers than this are given as a range


def settings_used(sweeps: Sequence[Values]) -> str:
    """Return a sentence for each rule, with every value that its sweeps gave to each setting that was not 0 or off."""
    by_rule: dict[str, dict[str, list]] = defaultdict(lambda: defaultdict(list))
    for sweep in sweeps:
        for name, value in _values(sweep):
            found = by_rule[sweep.get("algorithm", "")][name]
            if value not in found:
                found.append(value)
    sentences = []
    for rule, settings in by_rule.items():
        shown = {name: some for name, some in settings.items() if not _is_idle(name, some)}
        words = "; ".join(f"{SYMBOLS.get(name, name)}={_listed(some)}" for name, some in shown.items())
        sentences.append(f"{rule or 'It'} ran with {words}.")
    return " ".join(sentences)


def flag_words(flags: Values) -> list[str]:
    """Return stored flags as the words of a command."""

    def words(name: str, value: Any) -> list[str]:
        if isinstance(value, bool):
            return [name if value else name.replace("--", "--no-", 1)]
        return [word for one in _as_list(value) for word in (name, one)]

    return [word for name, value in flags.items() for word in words(name, value)]


def changed_by(flags: Values) -> str:
    return f"Run with the flags {shlex.join(flag_words(flags))}." if flags else ""


def _values(sweep: Values) -> Iterator[tuple[str, Any]]:
    for name, value in sweep.items():
        if name in STEPS and value in (None, [IN_MEMORY]):
            yield STEPS[name], "a function of t" if value else "a function of the other settings"
        elif name in STEPS:
            parts = (_as_list(sweep.get(f"{name}_{part}") or 0) for part in ("power", "decay"))
            yield from ((STEPS[name], step_formula(*one)) for one in itertools.product(_as_list(value), *parts))
        elif name == "reward_range":
            yield name, f"[{_word(value[0])}, {_word(value[1])}]"
        elif name != "algorithm" and name.rpartition("_")[0] not in STEPS:
            yield from ((name, one) for one in _as_list(value))


def _is_idle(name: str, values: list) -> bool:
    return all(value in OFF or value == USUAL.get(name) for value in values)


def _as_list(value: Any) -> list:
    return value if isinstance(value, list) else [value]


def _listed(values: list) -> str:
    if len(values) > MOST and all(isinstance(value, int | float) for value in values):
        return f"{_word(min(values))} to {_word(max(values))}"
    *others, last = map(_word, values)
    return f"{', '.join(others)} or {last}" if others else last


def _word(value: Any) -> str:
    if isinstance(value, bool) or value is None:
        return "on" if value else "off"
    if isinstance(value, int | float):
        return (f"{value:,}" if isinstance(value, int) else f"{value:.4g}").replace("-", "−")
    return str(value)
