"""The built-in rules. Each is a file that defines RULE, and whose docstring gives its source and then its claim."""

import ast
import difflib
import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from ac_gq_jax.errors import InputError
from ac_gq_jax.user_code import load_file

if TYPE_CHECKING:
    from ac_gq_jax.core.rule import Rule


def built_in() -> dict[str, Path]:
    """Return each built-in rule's file, by name."""
    return {path.stem.replace("_", "-"): path for path in sorted(Path(__file__).parent.glob("[!_]*.py"))}


def describe(name: str) -> dict[str, str]:
    """Return a built-in rule's name, source and claim, without importing it."""
    paragraphs = (ast.get_docstring(ast.parse(built_in()[name].read_bytes())) or "").split("\n\n")
    source, claim = (" ".join(text.split()) for text in paragraphs[:2])
    return {"name": name, "source": source, "claim": claim}


def get_rule(name: str) -> "Rule":
    """Return the built-in rule of this name, or the one that "FILE.py:NAME" names.

    Any of its fields can be changed by `dataclasses.replace`.

    >>> from dataclasses import replace
    >>> from ac_gq_jax import run
    >>> still = replace(get_rule("q-learning"), update=lambda task, params, sample: {"theta": 0 * params["theta"]})
    >>> run(still, horizons=10, seeds=1)["final_theta"].any().item()
    False
    """
    from ac_gq_jax.core.rule import Rule  # only here: it imports JAX

    if not isinstance(name, str | Path):
        raise InputError(f"get_rule takes a rule's name, and not a {type(name).__name__}.")
    if name in (known := built_in()):
        return import_module(f"{__name__}.{known[name].stem}").RULE
    path, _, variable = str(name).rpartition(":")
    if not path.endswith(".py"):
        close = "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(name, known, 1))
        raise InputError(
            f"Unknown algorithm {name!r}.{close} Use {', '.join(known)}, or FILE.py:NAME for a rule of your own."
        )
    rules = {key: value for key, value in vars(load_file(path)).items() if isinstance(value, Rule)}
    if variable not in rules:
        raise InputError(f"{path} defines no Rule called {variable!r}. Its rules are: {', '.join(rules) or 'none'}.")
    return rules[variable]


def find_rule(algorithm: "str | Rule") -> tuple["Rule", str, str | None]:
    """Return a rule, its name, and that name again if it is built in."""
    from ac_gq_jax.core.rule import Rule

    if isinstance(algorithm, Rule):
        loaded = ((name, sys.modules.get(f"{__name__}.{path.stem}")) for name, path in built_in().items())
        name = next((name for name, module in loaded if getattr(module, "RULE", None) is algorithm), None)
        return algorithm, name or "rule", name
    spec = str(algorithm)
    return get_rule(spec), Path(spec).name, spec if spec in built_in() else None
