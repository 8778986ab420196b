"""Every built-in rule gives its recorded numbers."""

import json

import numpy as np
import pytest
from stored import golden

from ac_gq_jax import algorithms

RECORDED = json.loads(golden.RECORDED.read_text())


@pytest.mark.parametrize(
    "label", [one if one in ("gq", "ac") else pytest.param(one, marks=pytest.mark.slow) for one in golden.SWEEPS]
)
def test_a_sweep_gives_its_recorded_numbers(label):
    found = golden.numbers(label)
    for name, recorded in RECORDED[label].items():
        assert found[name]["dims"] == recorded["dims"], name
        tolerance = 1e-3 if name == "epsilon" else 1e-7  # a search finds it
        np.testing.assert_allclose(found[name]["values"], recorded["values"], rtol=tolerance, atol=1e-10, err_msg=name)


def test_every_rule_is_recorded():
    assert set(algorithms.built_in()) <= set(RECORDED)
