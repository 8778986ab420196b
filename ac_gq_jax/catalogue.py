"""Finding experiments. One is a Python file: its name, its docstring and four functions are all that it has."""

import ast
import difflib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from ac_gq_jax import experiments
from ac_gq_jax.errors import InputError
from ac_gq_jax.user_code import load_file

PROFILES = ("smoke", "quick", "full")
FUNCTIONS = ("run", "judge", "draw", "describe")
# Both theorems, and the figures of both papers. The longest come first, so that no core is idle at the end.
PAPERS = (
    *("ac-width-gap", "ac-rate", "gq-lake-2", "gq-rate", "gq-lake-1", "gq-garnet-1", "gq-garnet-2"),
    *("ac-theorem", "gq-two-starts", "ac-splitting"),
)


@dataclass(frozen=True)
class Experiment:
    path: Path

    @property
    def name(self) -> str:
        return self.path.stem.replace("_", "-")

    @property
    def answers(self) -> str:
        """Return the docstring's first line, without running the file."""
        return (ast.get_docstring(ast.parse(self.path.read_bytes())) or "").partition("\n")[0]

    @property
    def is_built_in(self) -> bool:
        return self in built_in().values()

    def load(self) -> ModuleType:
        """Run the file. The relative imports of a user's find the files beside it first, and then our helpers."""
        module = load_file(self.path, experiments, own_first=not self.is_built_in)
        if missing := [name for name in FUNCTIONS if not callable(getattr(module, name, None))]:
            raise InputError(f"{self.path} is not an experiment: it lacks the functions {', '.join(missing)}.")
        return module


def built_in() -> dict[str, Experiment]:
    """Return the built-in experiments: Greedy-GQ's, then actor-critic's, each led by its rate, then the rest."""
    folders = [Path(folder).resolve() for folder in experiments.__path__]
    found = [Experiment(path) for folder in folders for path in folder.glob("[!_]*.py")]
    found.sort(key=lambda one: ({"gq": 0, "ac": 1}.get(one.name[:2], 2), not one.name.endswith("rate"), one.name))
    return {one.name: one for one in found}


def find(names: Sequence[str | Path]) -> list[Experiment]:
    """Return the experiments with these names or paths, or in the groups `papers` and `all`. `.py` may be left off."""
    known = built_in()
    groups = {"papers": PAPERS, "all": tuple(known)}
    found: dict[str, Experiment] = {}
    for name in (one for given in map(str, names) for one in groups.get(given, [given])):
        path = Path(name if name.endswith(".py") else f"{name}.py")
        if name not in known and not path.is_file():
            matches = difflib.get_close_matches(name, [*known, *groups], 1)
            close = "".join(f" Did you mean {match}?" for match in matches)
            raise InputError(f"There is no experiment or file {name!r}.{close} `ac-gq list` shows the experiments.")
        one = known.get(name) or Experiment(path.resolve())
        if found.setdefault(one.name, one) != one:
            raise InputError(f"Two experiments are called {one.name}, and would share its files. Rename one.")
    return list(found.values())
