"""The words on a figure: names of axes, and users' labels made safe for matplotlib."""

import re
import textwrap

from matplotlib.mathtext import MathTextParser

AXES = {
    "horizon": "horizon $T$",
    "width": "width $m$",
    "gamma": r"discount $\gamma$",
    "effective_horizon": r"effective horizon $1/(1-\gamma)$",
    "states": "number of states",
    "delta_v": r"actor's error $\Delta_V$",
    "delta_q": r"critic's error $\Delta_Q$, against $Q^*$",
    "delta_v_gap": r"$|\Delta_V(m)-\Delta_V(\infty)|$",
    "delta_q_gap": r"$|\Delta_Q(m)-\Delta_Q(\infty)|$",
    "delta_v_curvature_gap": r"gap in $\Delta_V$ to the linearised critic",
    "delta_q_curvature_gap": r"gap in $\Delta_Q$ to the linearised critic",
    "late_delta_v": r"$\Delta_V$ over the second half",
    "late_delta_q": r"$\Delta_Q$ over the second half",
    "kernel_gap": "kernel gap (our diagnostic)",
    "splitting_residual": "splitting residual",
}
# These are time averages, and their values at T under the prefix `final_`, or second halves under `late_`.
ERRORS = {
    "grad_norm_sq": r"$\|\nabla\, J\,\|^2$",
    "tracking_error": r"$\|\omega-\omega^*\|^2$",
    "distance_sq": r"$\|\theta-\theta^*\|^2$",
    "mspbe": "MSPBE",
    "value_error": "value error",
    "sup_error": r"$\|Q-Q^*\|_\infty$",
    "optimality_gap": "optimality gap",
}
# An MDP's name comes from a file, so it is passed over. A formula follows Pandoc's rule, which spares prices: no space
# just inside a dollar sign, and no digit after the closing one.
NAME_OR_FORMULA = re.compile(r"\bmdp=.*?(?=, \w+=|$)|(?P<formula>(?<!\\)\$(?!\s)[^$\n]+(?<![\s\\])\$(?!\d))")
LINE, AXIS_LINE = 46, 32  # characters in a line of a legend and of an axis's label, which then fit a panel
STAND_IN = "\0"  # for a formula while lines are wrapped: matplotlib parses each line alone


def plain(text: str) -> str:
    """Return a user's text, so that matplotlib shows it as typed."""
    return text.replace("$", r"\$")


def axis_label(name: str) -> str:
    """Return the label of a coordinate or an error."""
    if name in ERRORS:
        return f"time average of {ERRORS[name]}"
    if name.removeprefix("final_") in ERRORS:
        return f"{ERRORS[name.removeprefix('final_')]} at $T$"
    if name.removeprefix("late_") in ERRORS:
        return f"{ERRORS[name.removeprefix('late_')]} over the second half"
    return AXES.get(name, plain(textwrap.fill(name, AXIS_LINE)))


def key_label(name: str, finding: str) -> str:
    """Return a curve's key, on one line if it fits and otherwise with the finding under the name."""
    whole = legend_label(": ".join(filter(None, [name, finding])))
    return f"{legend_label(name + ':')}\n{legend_label(finding)}" if name and "\n" in whole else whole


def legend_label(text: str) -> str:
    """Return text wrapped for a legend, with its valid formulas as mathematics and all else as typed."""
    formulas = []

    def set_aside(match: re.Match) -> str:
        if not (match["formula"] and _parses(match[0])):
            return match[0]
        formulas.append(match[0])
        return STAND_IN

    wrapped = plain(textwrap.fill(NAME_OR_FORMULA.sub(set_aside, text.replace(STAND_IN, "")), LINE))
    label = re.sub(STAND_IN, lambda _: formulas.pop(0), wrapped)
    return " " * label.startswith("_") + label  # a legend leaves out what starts with an underscore


def _parses(formula: str) -> bool:
    try:
        MathTextParser("path").parse(formula)
    except ValueError:
        return False
    return True
