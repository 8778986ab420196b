"""The built-in experiments. A wheel holds their files here; a checkout keeps them in `experiments/` at its root."""

from pathlib import Path

if (_checkout := Path(__file__).parents[2]).joinpath("pyproject.toml").exists():
    __path__.append(str(_checkout / "experiments"))
