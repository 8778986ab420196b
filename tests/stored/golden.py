"""Small sweeps of every built-in rule. `python tests/stored/golden.py` records their numbers in golden.json."""

import json
from pathlib import Path

import numpy as np

import ac_gq_jax as ac_gq

RECORDED = Path(__file__).with_suffix(".json")
SMALL = {"horizons": [30, 300], "seeds": 2, "records": 8, "dtype": "float64"}
NEURAL = {"widths": [4, 8], "beta": 2}
SWEEPS = {
    "gq": ("gq", {"sigma": [0.5, 2]}),
    "td": ("td", {"trace": 0.6, "average": True}),
    "gtd2": ("gtd2", {"sampling": "iid"}),
    "tdc": ("tdc", {"radius": 0.5}),
    "tdrc": ("tdrc", {"ridge": [0, 2], "beta_decay": 0.6}),
    "q-learning": ("q-learning", {"schedule": "rescaled", "sampling": "synchronous"}),
    "sarsa": ("sarsa", {"mdp": "garnet:4,2,3", "features": "gaussian:2"}),
    "ac": ("ac", NEURAL | {"radius": 1}),
    "neural-td": ("neural-td", NEURAL | {"depth": 1, "sampling": "iid"}),
    "nac": ("nac", NEURAL | {"inner_steps": 3, "entropy": 0.1, "radius": 1}),
    "gq minibatch": ("gq", {"variant": "minibatch", "batch": 4, "radius": 1.5, "iterates": True}),
    "gq nested": ("gq", {"variant": "nested", "batch": 2, "outer_batch": [3, np.inf], "inner_steps": 2, "radius": 0.3}),
    "gq mean": ("gq", {"sampling": "mean", "beside": "tdc"}),
    "tdc vr": ("tdc", {"variant": "vr", "batch": 7}),
    "td mean": ("td", {"sampling": "mean", "mdp": "random-walk", "episodic": True, "features": "one-hot"}),
    "ac gaps": ("ac", NEURAL | {"depth": 1, "width_gap": True, "kernel_gap": True}),
    "ac cost": ("ac", NEURAL | {"objective": "cost", "radius": 3, "radius_power": 0.5, "inner_steps": 2}),
    "ac mean": ("ac", NEURAL | {"sampling": "mean", "objective": "cost", "radius": 3, "radius_power": 0.5}),
    "ac linear": ("ac", {"critic": "linear", "actor": "network", "beta": 2, "radius": 0.5, "epsilon": True}),
}


def numbers(label):
    """Return each variable's dimensions, and a few of its entries."""
    rule, settings = SWEEPS[label]
    found = {}
    for name, variable in ac_gq.run(rule, **SMALL | settings).items():
        if "seed" in variable.dims or name.startswith("claimed") or name in ("samples", "expressive"):
            values = np.nan_to_num(variable.values.astype(float), nan=-1, posinf=-2).reshape(-1)
            chosen = values[np.linspace(0, values.size - 1, min(values.size, 5)).astype(int)]
            found[name] = {"dims": list(variable.dims), "values": [float(f"{one:.12g}") for one in chosen]}
    return found


if __name__ == "__main__":
    lines = (f"{json.dumps(label)}: {json.dumps(numbers(label))}" for label in SWEEPS)
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
