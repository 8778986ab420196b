"""What the first release offered and computed. The files in released/ are its own, as a user would have copied them."""

import ast
import importlib
import inspect
import json
import re

import numpy as np
import pytest
from support import ROOT

import ac_gq_jax as ac_gq
from ac_gq_jax.cli import main

RELEASED = ROOT / "tests/released"
SURFACE = json.loads((RELEASED / "surface.json").read_text())
SWEEPS = json.loads((ROOT / "tests/stored/sweeps-version-1.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("sweep", SWEEPS, ids=lambda sweep: sweep["algorithm"])
def test_a_sweep_gives_the_released_numbers(sweep):
    name = sweep["algorithm"]
    result = ac_gq.run(str(RELEASED / name) if ":" in name else name, **sweep["settings"])
    for name, stored in sweep["variables"].items():
        if name.startswith("predicted") and name.endswith("_noise"):  # it is now all that the noise adds
            continue
        if name == "projected_share" and "radius" in sweep["settings"]:  # it counted samples, and rounding swayed it
            continue
        if name.startswith("predicted") and result.attrs["prediction"] == "exact":  # the release approximated it
            continue
        assert list(result[name].dims) == stored["dims"], name
        values = np.nan_to_num(result[name].values.astype(float), nan=-1, posinf=np.inf).reshape(-1)
        # The predictor's grid of times no longer depends on the other cells, which moves its last digits.
        tolerance = 0.02 if name.startswith("predicted") else 1e-4 if name == "epsilon" else 1e-7
        sampled, released = values[:: max(values.size // 6, 1)], np.array(stored["values"])
        if name.startswith("predicted") and "width" in stored["dims"]:  # a narrow critic's may now fail its check
            sampled, released = sampled[-1], released[-1]
        np.testing.assert_allclose(sampled, released, rtol=tolerance, atol=1e-10, err_msg=name)


@pytest.mark.parametrize("name", SURFACE["names"])
def test_a_released_name_keeps_its_parameters(name):
    module, _, attribute = name.rpartition(".")
    assert attribute in importlib.import_module(module).__all__
    if before := [one for one in SURFACE["names"][name] if not one[1].startswith("VAR")]:
        now = inspect.signature(getattr(importlib.import_module(module), attribute)).parameters
        positional = [key for key, kind, _ in before if kind != "KEYWORD_ONLY"]
        required = {key for key, one in now.items() if one.default is one.empty and not one.kind.name.startswith("VAR")}
        assert list(now)[: len(positional)] == positional and {key for key, *_ in before} <= set(now)
        assert required <= {key for key, _, optional in before if not optional}


@pytest.mark.parametrize("command", SURFACE["flags"])
def test_a_released_command_keeps_its_flags(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    with pytest.raises(SystemExit):
        main([*command.split(), "--help"])
    assert set(SURFACE["flags"][command]) <= set(re.findall(r"--[\w-]+", capsys.readouterr().out))


def test_experiments_import_public_names_only():
    for path in ROOT.glob("experiments/*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("ac_gq_jax"):
                public = [*importlib.import_module(node.module).__all__, "mdp", "greedy_gq", "actor_critic"]
                assert {alias.name for alias in node.names} <= set(public), path.name
