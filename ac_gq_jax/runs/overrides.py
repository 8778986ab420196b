"""The flags of `reproduce`, which change the sweeps that an experiment runs."""

from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from ac_gq_jax.core.cells import settings_of, unused_settings
from ac_gq_jax.core.rule import Rule
from ac_gq_jax.core.settings import Setting, Values, flag, parse_settings
from ac_gq_jax.errors import InputError


@dataclass
class Overrides:
    """One experiment's flags, and what became of them.

    Attributes:
        flags: the value of each, by its flag.
        taken: those that some sweep has taken.
        sweeps: the settings that were in effect in each.
    """

    flags: Values
    taken: set[str] = field(default_factory=set)
    sweeps: list[Values] = field(default_factory=list)
    _replaced: dict[str, str] = field(default_factory=dict)

    def applied(self, rule: Rule, name: str, given: Values, **replaced: Setting) -> Values:
        """Return a sweep's settings after the flags. One value replaces one value, and a list replaces a list.

        A list is sorted, since experiments take their last horizon or width for the greatest.
        """
        options = settings_of(rule, **replaced)
        before, changes = parse_settings(options, given), {}
        for key, option in options.items():
            if flag(key) in self.flags:
                value = parse_alone(key, option, self.flags[flag(key)])
                if _is_list(option, value) == _is_list(option, before[key]):
                    changes[key] = tuple(sorted(value)) if _is_list(option, value) and key != "mdp" else value
        unused = unused_settings(rule, options, before | changes)
        changes = {key: value for key, value in changes.items() if key not in unused}
        self._require_distinct(repr((name, id(rule), before | changes)), {key: before[key] for key in changes})
        self.taken |= (taken := set(map(flag, changes)))
        return {key: value for key, value in given.items() if flag(key) not in taken} | changes

    def _require_distinct(self, after: str, before: Values) -> None:
        if self._replaced.setdefault(after, repr(before)) != repr(before):
            raise InputError(
                f"{', '.join(map(flag, before))} would make two of the experiment's sweeps the same, and its labels "
                "wrong. Leave the flag out, or list the setting in the experiment's FIXED."
            )


def parse_alone(name: str, option: Setting, given: object) -> Any:
    """Return one setting's value, whatever it needs of the others."""
    return parse_settings({name: replace(option, needs=None, samplings=())}, {name: given})[name]


def _is_list(option: Setting, value: object) -> bool:
    return bool(option.dimension) and isinstance(value, tuple) and len(value) > 1


overrides: ContextVar[Overrides | None] = ContextVar("overrides", default=None)
