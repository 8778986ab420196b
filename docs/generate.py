"""Write the pages that follow from the code: python docs/generate.py"""

import importlib
import inspect
import re
import textwrap
from pathlib import Path
from typing import Any

from ac_gq_jax import algorithms
from ac_gq_jax.core.cells import settings_of
from ac_gq_jax.core.general_settings import FALLBACKS, GENERAL_SETTINGS, worded
from ac_gq_jax.core.settings import Setting, flag, shown

MODULES = ("ac_gq_jax", "ac_gq_jax.mdp", "ac_gq_jax.greedy_gq", "ac_gq_jax.actor_critic", "ac_gq_jax.report")
MADE = "`python docs/generate.py` writes this page from the code."


def _text(words: str) -> str:
    """Escape what Markdown would take for emphasis or a column, outside code."""
    return re.sub(r"(`[^`]*`)|([*|])", lambda found: found[1] or f"\\{found[2]}", words)


def _table(options: dict[str, Setting]) -> str:
    def row(name: str, option: Setting) -> str:
        meaning, _, worded_default = option.help.partition(" (default: ")
        typed = "off" if option.default is False else shown(option.default) and f"`{shown(option.default)}`"
        default = typed or worded_default.removesuffix(")") or "depends on the others" * callable(option.default)
        return f"| `{flag(name)}`{'†' * bool(option.dimension)} | {default} | {_text(meaning)} |"

    return "\n".join(["| flag | default | meaning |", "|---|---|---|", *(row(*item) for item in options.items())])


def flags() -> str:
    general = worded(GENERAL_SETTINGS, FALLBACKS)
    parts = [
        "# Flags",
        f"These serve `run` and `predict`. Python takes the same names, with underscores. {MADE}",
        "† takes a comma-separated list, or for `--mdp` repeats. Several values make a dimension of the result.",
        "## Every rule",
        _table(general),
    ]
    for name in algorithms.built_in():
        options = settings_of(algorithms.get_rule(name))
        lacks = ", ".join(f"`{flag(key)}`" for key in general if key not in options)
        own = {key: one for key, one in options.items() if one != general.get(key)}
        parts += [
            f"## `{name}`",
            "These are its own, or differ from the above." + f" It has no {lacks}." * bool(lacks),
            _table(own),
        ]
    return "\n\n".join(parts) + "\n"


def _entry(name: str, thing: Any) -> str:
    if not callable(thing):
        return f"### `{name}`\n\nA constant."
    call = ""
    if inspect.isfunction(inspect.unwrap(thing)):
        signature = inspect.signature(thing)
        bare = [one.replace(annotation=one.empty) for one in signature.parameters.values()]
        call = f"`{name}{signature.replace(parameters=bare, return_annotation=signature.empty)}`\n\n"
    blocks = []
    for block in (inspect.getdoc(thing) or "").split("\n\n"):
        if block.startswith(">>>"):
            blocks.append(f"```pycon\n{block}\n```")
        elif block.startswith(("Args:", "Attributes:")):
            items = re.split(r"\n(?=\S)", textwrap.dedent(block.partition("\n")[2]))
            blocks.append(
                "\n".join(f"- `{key}`:{_text(rest)}" for key, _, rest in (item.partition(":") for item in items))
            )
        else:
            blocks.append(_text(block))
    return f"### `{name}`\n\n{call}" + "\n\n".join(blocks)


def api() -> str:
    parts = ["# API reference", MADE]
    for module in map(importlib.import_module, MODULES):
        parts += [f"## `{module.__name__}`", *(_entry(name, getattr(module, name)) for name in module.__all__)]
    return "\n\n".join(parts) + "\n"


PAGES = {"flags.md": flags, "api.md": api}

if __name__ == "__main__":
    for page, write in PAGES.items():
        Path(__file__).with_name(page).write_text(write(), encoding="utf-8")
