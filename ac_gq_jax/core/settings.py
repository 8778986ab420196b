"""A setting is declared once. Its flag, its help, its checks and its dimension all follow from that."""

import difflib
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal

from ac_gq_jax.core.parsers import Parser, choice, count, number, several, switch
from ac_gq_jax.errors import InputError, on_command_line

Values = dict[str, Any]
Condition = tuple[Callable[[Values], bool], str]  # a test of the other settings, and the same in words
# What papers and other libraries call one thing.
SYNONYMS = (
    "horizons horizon t steps n_steps num_steps timesteps total_steps updates iterations iters n_iter",
    "seeds runs n_runs num_runs n_seeds num_seeds trials repeats",
    "seed key rng random_state",
    "alpha α lr learning_rate step step_size stepsize eta",
    "gamma γ discount discount_factor",
    "trace lambda λ lam lamb lambd lambda_ lmbda",
    "widths width m hidden hidden_size units",
    "depth layers n_layers num_layers hidden_layers",
    "mdp env environment",
    "sigma σ inverse_temperature",
    "batch batch_size minibatch",
    "optimizer optimiser opt tx actor_optimizer",
    "fast_optimizer fast_optimiser critic_optimizer",
)


def _from_fields(given: Any) -> Any:
    raise NotImplementedError("`completed` makes this setting's parser")


@dataclass(frozen=True)
class Setting:
    """A setting, where a bare default does not say enough.

    A number takes a list and is traced, so new values compile nothing. A word or a switch reaches the rule as it is,
    so Python's `if` may read it.

    Attributes:
        default: a number, True or False, or one of `choices`. With `parse` or `fixed`, it may be a function of a
            cell's other settings.
        help: what `--help` says.
        low, high: the range of a number.
        static: whether a number is a whole one that shapes may depend on. Each value is then compiled for.
        samplings: the only ones under which it may differ from its default, if not all.
        needs: any other such condition: a test of all the settings, and the same in words.
        fixed: whether it keeps its default, and has no flag.
        parse: reads a value of any other kind, or raises ValueError. The next two go with it.
        dimension: if `parse` returns a tuple to sweep over, the name of one value, and of the result's dimension.
        role: `run` if each run may have its own, `job` if it is traced but one for a batch of runs, or `static`.
        takes_functions: whether a function is one of its values, also in a rule's `defaults`.
        general: whether it is one of `GENERAL_SETTINGS`, or a changed copy of one.
    """

    default: Any
    help: str = "the rule's own"
    _: KW_ONLY
    choices: tuple[str, ...] = ()
    low: float = -math.inf
    high: float = math.inf
    static: bool = False
    samplings: tuple[str, ...] = ()
    needs: Condition | None = None
    fixed: bool = False
    parse: Parser = _from_fields
    dimension: str | None = None
    role: Literal["run", "job", "static"] = "static"
    takes_functions: bool = False
    general: bool = False

    def refusal(self, values: Values) -> str | None:
        """Return, in words, a condition for changing it that the other settings do not meet."""
        if self.samplings and values["sampling"] not in self.samplings:
            return f"--sampling {' or '.join(self.samplings)}"
        return self.needs[1] if self.needs and not self.needs[0](values) else None


class Watched(dict):
    """Settings that note which of them are read."""

    def __init__(self, settings: Values) -> None:
        super().__init__(settings)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self.read.add(name)
        return super().get(name, default)


def completed(name: str, declared: Any) -> Setting:
    """Return a setting or a bare default with its parser, dimension and role."""
    one = declared if isinstance(declared, Setting) else Setting(declared)
    if one.fixed:
        return replace(one, role="static")
    if one.choices:
        one = replace(one, parse=choice(*one.choices))
    elif one.parse is not _from_fields:
        return one
    elif isinstance(one.default, bool):
        one = replace(one, parse=switch)
    elif one.static:
        one = replace(one, parse=several(count(one.low, one.high)), dimension=name)
    else:
        one = replace(one, parse=several(number(one.low, one.high)), dimension=name, role="run")
    return replace(one, default=one.parse(one.default))


def flag(name: str) -> str:
    """Return the flag of a setting."""
    return "--" + name.replace("_", "-")


def shown(default: Any) -> str:
    """Return a default as it would be typed, or nothing if it cannot be."""
    if isinstance(default, tuple):
        return ",".join(map(shown, default))
    if isinstance(default, float):
        return f"{default:.7g}"
    return str(default) if isinstance(default, int | str) else ""


def hint(typed: str, known: Iterable[str]) -> str:
    """Suggest the setting that means the same as an unknown one, or that is spelt nearly like it, if there is one."""
    word, names = typed.lower().replace("-", "_"), list(known)
    same = [name for group in map(str.split, SYNONYMS) if word in group for name in group if name in names]
    if not (close := same or difflib.get_close_matches(word, names, 1, cutoff=0.75)):
        return ""
    return f"Did you mean {flag(close[0]) if on_command_line.is_set() else close[0]}?"


def parse_settings(options: Mapping[str, Setting], given: Mapping[str, Any]) -> Values:
    """Return every setting, checked. None stands for the default."""
    values, names = {name: option.default for name, option in options.items()}, {flag(name): name for name in options}
    for typed, value in given.items():
        if (name := names.get(flag(typed))) is None:
            advice = hint(typed, options) or f"The settings are: {', '.join(options)}."
            raise InputError(f"Unknown setting {typed!r}. {advice}")
        try:
            if value is not None:
                values[name] = options[name].parse(value)
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"{flag(name)} {error}.") from None
    for name, option in options.items():
        if values[name] != option.default and (needed := option.refusal(values)):
            raise InputError(f"{flag(name)} applies only with {needed}.")
    return values
