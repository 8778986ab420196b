"""Results from other papers, by our experiments and by plain NumPy loops of their set-ups."""

import numpy as np
import pytest

from ac_gq_jax import catalogue, run

slow = pytest.mark.slow


def experiment(name):
    return catalogue.built_in()[name].load()


def walk_in_numpy(rule, features, step, seeds=1000):
    """Return the root MSPBE, averaged over 3,000 transitions and the seeds."""
    phi = np.pad(features / np.linalg.norm(features, axis=1, keepdims=True), ((1, 1), (0, 0)))
    chain, paid = 0.4 * np.eye(7, k=-1) + 0.6 * np.eye(7, k=1), np.array([-1, 0, 0, 0, 0, 0, 1])
    weighted = phi.T * np.array([0, 1, 2, 3, 2, 1, 0]) / 9
    a, b, inverse = weighted @ (phi - chain @ phi), weighted @ chain @ paid, np.linalg.inv(weighted @ phi)
    rng, state, total = np.random.default_rng(0), np.full(seeds, 3), 0
    theta, omega = np.zeros((2, seeds, phi.shape[1]))
    for _ in range(3000):
        right = rng.random(seeds) < 0.5
        later, rho = state + 2 * right - 1, np.where(right, 1.2, 0.8)[:, None]
        x, y = phi[state], phi[later]
        delta, e = paid[later, None] + np.sum((y - x) * theta, 1)[:, None], np.sum(x * omega, 1)[:, None]
        theta = theta + step * rho * {"td": delta * x, "gtd2": e * (x - y)}.get(rule, delta * x - e * y)
        omega = omega + step * ((rho * delta - e) * x - (rule == "tdrc") * omega)
        state, residual = np.where(later % 6, later, 3), b - theta @ a.T
        total += np.sqrt(np.sum(residual @ inverse * residual, 1)).mean()
    return total / 3000


# From another NumPy run of the authors' set-up, of 1,000 seeds.
TABLE = {"one-hot": (0.0600, 0.0954, 0.0749, 0.0628), "inverted": (0.0695, 0.0855, 0.0696, 0.0660)}


@pytest.mark.parametrize("walk", ["one-hot", *(pytest.param(name, marks=slow) for name in ("inverted", "dependent"))])
@pytest.mark.parametrize("rule", [*(pytest.param(name, marks=slow) for name in ("td", "gtd2", "tdc")), "tdrc"])
def test_a_cell_of_the_tdrc_papers_table(walk, rule):
    walks = experiment("tdrc-walks")
    (features, powers), column = walks.WALKS[walk], list(walks.NAMES).index(rule)
    found = walks.root_mspbe(rule, features, 2.0 ** powers[column], 1000).mean().item()
    assert found == pytest.approx(walk_in_numpy(rule, features, 2.0 ** powers[column]), abs=0.002)
    if walk in TABLE:
        assert found == pytest.approx(TABLE[walk][column], abs=0.002)


def baird_in_numpy(alpha, beta):
    """Return the weights after 1,000 mean updates. With β = 0 they are TD's, and otherwise TDC's."""
    phi = np.column_stack([np.diag([2] * 6 + [1]), [1] * 6 + [2]])
    w, v = np.array([1, 1, 1, 1, 1, 1, 10, 1.0]), np.zeros(8)
    for _ in range(1000):
        delta = 0.99 * phi[6] @ w - phi @ w
        w, v = w + alpha * (delta @ phi - 0.99 * np.sum(phi @ v) * phi[6]) / 7, v + beta * (delta - phi @ v) @ phi / 7
    return w


def test_sutton_and_bartos_figure_11_2():
    weights = experiment("off-policy").book_figure("11.2", [1000])["final_theta"].squeeze()
    np.testing.assert_allclose(weights, baird_in_numpy(0.01, 0), rtol=1e-9)
    np.testing.assert_allclose(weights, [114.4] * 6 + [6.9, 335.0], atol=0.05)


@slow
def test_sutton_and_bartos_figure_11_5():
    result = experiment("off-policy").book_figure("11.5", [1000]).squeeze()
    np.testing.assert_allclose(result["final_theta"], baird_in_numpy(0.005, 0.05), rtol=1e-9)
    assert result["final_value_error"].item() ** 0.5 == pytest.approx(1.935, abs=5e-4)
    assert result["final_mspbe"].item() ** 0.5 == pytest.approx(0.0074, abs=5e-5)


@slow
def test_td_diverges_on_baird_with_no_other_setting():
    assert run("td", mdp="baird", seeds=4)["diverged"].sel(horizon=1e6).all()


def test_tdrc_is_stable_inside_its_condition_and_the_ridges_bound_is_not_the_first_papers():
    limits, rng, wider = experiment("stability").tdrc_limits, np.random.default_rng(0), 0
    for _ in range(300):
        a, root = rng.normal(size=(2, 3, 3))
        c, h = root @ root.T, (a + a.T) / 2
        least_ratio, largest_ridge = limits(a, c)
        ratio, ridge = 1.01 * least_ratio + 1e-3, 0.99 * min(largest_ridge, 100)
        update = np.block([[a, c - a.T], [ratio * a, ratio * (c + ridge * np.eye(3))]])
        assert np.linalg.eigvals(update).real.min() > 0
        first_papers = -np.linalg.eigvals(np.linalg.solve(h, a @ a.T)).real.max()
        if np.linalg.eigvalsh(h)[-1] < 0:
            assert largest_ridge == pytest.approx(first_papers)
        wider += first_papers < 0 < largest_ridge
    assert wider > 100
