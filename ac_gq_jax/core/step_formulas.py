"""Step sizes as a paper writes them. `alpha=0.1` alone does not say that the step is 0.1/√T."""

STEPS = {"alpha": "α", "beta": "β"}


def step_formula(size: float, power: float, decay: float = 0) -> str:
    """Return size·T^−power·(t+1)^−decay.

    >>> step_formula(0.1, 0.5), step_formula(2, 0, 0.6)
    ('0.1/√T', '2/(t+1)^0.6')
    """
    return f"{size:.3g}{_over('T', power)}{_over('(t+1)', decay)}"


def _over(base: str, power: float) -> str:
    return {0: "", 0.5: f"/√{base}", 1: f"/{base}"}.get(power, f"/{base}^{power:g}")
