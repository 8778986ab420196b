"""Every setting of `run`, once: its default, its parser and its help. Importing this does not import JAX."""

import difflib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, TypeVar

from ac_gq_jax.api.values import Parser, choice, count, interval, number, several, switch
from ac_gq_jax.errors import InputError

MAX_HORIZON = 10**12  # a block's index is folded into its key as 32 bits
MAX_RUNS = 10**6
MAX_WIDTH = 2**16
MAX_DEPTH = 32
MAX_BATCH = 10**6

sizes, powers, batches = several(number(0)), several(number(0, 2)), several(count(1, MAX_BATCH))
samples = several(count(1, MAX_BATCH, infinite=True))


def setting(default: Any, parse: Parser, help: str, dimension: str | None = None) -> Any:
    """Declare a setting. One with a `dimension` takes a list, and several values give the result that dimension."""
    return field(default=default, metadata={"parse": parse, "help": help, "dimension": dimension})


def half_decades(first: float, last: float) -> tuple[int, ...]:
    """Return horizons from 10^first to 10^last, in steps of √10."""
    return tuple(round(10 ** (first + i / 2)) for i in range(round(2 * (last - first)) + 1))


def _horizons(last: int) -> Any:
    return setting(half_decades(3, last), several(count(1, MAX_HORIZON)), "values of T, in updates of θ", "horizon")


def _seeds(default: int) -> Any:
    return setting(default, count(1, MAX_RUNS), "runs for each combination of settings")


def _radius(default: float, centre: str) -> Any:
    return setting((default,), several(number(0, infinite=True)), f"of the projection around {centre}", "radius")


def _dtype(default: str) -> Any:
    return setting(default, choice("float32", "float64"), "of the updates; errors are always solved in float64")


@dataclass(frozen=True, kw_only=True)
class MDPSettings:
    """Which MDP, and how to read it."""

    DEFAULT_GAMMA: ClassVar[float] = 0.95

    mdp: Any = setting("garnet:10,5,10", lambda given: given, "garnet:S,A,B, frozen-lake, gym:ID, a .npz or a .csv")
    mdp_seed: int = setting(0, count(0, 2**32 - 1), "of a generated MDP and generated features")
    reward_range: tuple[float, float] = setting((0.0, 1.0), interval, "LOW,HIGH of a Garnet's rewards")
    start: str | None = setting(None, str, "the first state's id, or uniform (default: the MDP's own)")
    layout: str = setting("sas", choice("sas", "ass"), "sas if arrays are ordered (S,A,S), ass if (A,S,S)")
    gamma: float | None = setting(None, number(), "the discount (default: the file's, else 0.95, or 0.8 for ac)")
    restart: float = setting(0.0, number(0, 1), "probability of a jump to the start at each step")


@dataclass(frozen=True, kw_only=True)
class ChainSettings(MDPSettings):
    """How the MDP becomes the endless chain, with features, that the theorems speak of."""

    DEFAULT_FEATURES: ClassVar[str] = "gaussian:5"

    rescale_rewards: bool = setting(False, switch, "divide rewards by the largest")
    features: str | None = setting(
        None, str, "gaussian:N, uniform:N or one-hot (default: the file's, else gaussian:5, or one-hot for ac)"
    )


@dataclass(frozen=True, kw_only=True)
class ClaimSettings(ChainSettings):
    """An MDP on which to check the assumptions, and the settings that the theorems' constants depend on."""

    mdp: Any = setting(None, lambda given: given, "check the assumptions on this MDP, and give the theorems' constants")
    radius: float | None = setting(None, number(1e-300), "R, the radius of the projection")
    sigma: float = setting(1.0, number(1e-300), "the target policy is softmax(σθᵀφ)")


@dataclass(frozen=True, kw_only=True)
class Settings(ChainSettings):
    """What every algorithm takes."""

    sampling: str = setting("markov", choice("markov", "iid"), "markov or iid")
    horizons: tuple[int, ...] = _horizons(6)
    seeds: int = _seeds(40)
    seed: int = setting(0, count(0, 2**32 - 1), "the random stream of the runs")
    records: int = setting(
        None, count(1, 10**6), "strata at which errors are solved (default: 256, or 64 for ac past 128 states)"
    )
    alpha: tuple[float, ...] = setting((1.0,), sizes, "θ moves by alpha·T^−power", "alpha")
    beta: tuple[float, ...] = setting((1.0,), sizes, "ω moves by beta·T^−power", "beta")
    alpha_power: tuple[float, ...] = setting((0.5,), powers, "0 is a constant step", "alpha_power")
    beta_power: tuple[float, ...] = setting((0.5,), powers, "0 is a constant step", "beta_power")
    radius: tuple[float, ...] = _radius(math.inf, "zero")
    dtype: str = _dtype("float64")
    predict: bool = setting(False, switch, "also predict the errors, without sampling")

    def check(self) -> None:
        """Refuse settings that contradict each other or would be ignored."""

    def _only_with(self, condition: bool, names: tuple[str, ...], needs: str) -> None:
        for item in fields(self):
            if item.name in names and not condition and getattr(self, item.name) != item.default:
                raise InputError(f"{flag(item.name)} applies only with {needs}.")


@dataclass(frozen=True, kw_only=True)
class GQSettings(Settings):
    """Greedy-GQ."""

    variant: str = setting(
        "vanilla", choice("vanilla", "minibatch", "nested", "vr"), "vanilla, minibatch, nested or vr"
    )
    sigma: tuple[float, ...] = setting((1.0,), sizes, "the target policy is softmax(σθᵀφ)", "sigma")
    theta0: float = setting(1.0, number(), "every entry of θ₀")
    batch: tuple[int, ...] | None = setting(None, samples, "B, or vr's M (default: 30, or 5 if nested)", "batch")
    outer_batch: tuple[int, ...] = setting(
        (30,), samples, "nested: M; inf, here or for B, is the exact mean", "outer_batch"
    )
    inner_steps: tuple[int, ...] = setting((10,), batches, "nested: T_c, the steps of ω in between", "inner_steps")
    nested_omega: str = setting(
        "fitted", choice("fitted", "printed"), "nested: θ moves with the fitted ω, or the earlier one as printed"
    )
    iterates: bool = setting(False, switch, "also store θ and ω at each record")

    def check(self) -> None:
        self._only_with(self.variant != "vanilla", ("batch",), "--variant minibatch, nested or vr")
        if math.inf in (self.batch or ()) and self.variant != "nested":
            raise InputError("--batch inf applies only with --variant nested.")
        nested_only = ("outer_batch", "inner_steps", "nested_omega")
        self._only_with(self.variant == "nested", nested_only, "--variant nested")


@dataclass(frozen=True, kw_only=True)
class ACSettings(Settings):
    """Actor-critic."""

    DEFAULT_GAMMA: ClassVar[float] = 0.8
    DEFAULT_FEATURES: ClassVar[str] = "one-hot"

    mdp: Any = field(default="garnet:5,3,3", metadata=MDPSettings.__dataclass_fields__["mdp"].metadata)
    reward_range: tuple[float, float] = setting((-1.0, 1.0), interval, "LOW,HIGH of a Garnet's rewards")
    horizons: tuple[int, ...] = _horizons(5)
    seeds: int = _seeds(16)
    beta: tuple[float, ...] = setting((10.0,), sizes, "the critic moves by beta·T^−power", "beta")
    radius: tuple[float, ...] = _radius(30.0, "the critic's first weights")
    dtype: str = _dtype("float32")
    widths: tuple[float, ...] = setting((64,), several(count(1, MAX_WIDTH, infinite=True)), "m, or inf", "width")
    depth: tuple[int, ...] = setting((2,), several(count(1, MAX_DEPTH)), "hidden layers of the critic", "depth")
    activation: str = setting("tanh", choice("tanh", "gelu", "elu"), "tanh, gelu or elu")
    scaling: str = setting("ntk", choice("ntk", "printed"), "ntk, or printed for the paper's second 1/√m")
    critic: str = setting("network", choice("network", "linear"), "network, or linear in the features")
    actor: str = setting("table", choice("table", "network"), "table or network")
    actor_width: int = setting(32, count(1, MAX_WIDTH), "of a network actor")
    floor: float = setting(0.1, number(0, 1), "probability spread evenly over the actions")
    objective: str = setting("reward", choice("reward", "cost"), "reward, or cost to descend as printed")
    inner_steps: tuple[int, ...] = setting((1,), batches, "critic steps for each actor step", "inner_steps")
    radius_power: tuple[float, ...] = setting((0.0,), powers, "the ball's radius is radius·m^−power", "radius_power")
    kernel_gap: bool = setting(False, switch, "also measure the distance to an infinite-width critic")
    epsilon: bool = setting(False, switch, "also measure ε, the error of the best critic in the ball")

    def check(self) -> None:
        network_only = ("widths", "depth", "activation", "scaling", "radius_power", "kernel_gap")
        self._only_with(self.critic == "network", network_only, "--critic network")
        self._only_with(self.actor == "network", ("actor_width",), "--actor network")
        self._only_with(math.inf not in self.widths, ("scaling", "radius_power"), "finite --widths")
        if self.kernel_gap:
            self._only_with(False, ("scaling",), "no --kernel-gap: the printed critic's limit is Q = 0")


@dataclass(frozen=True, kw_only=True)
class RuleSettings(Settings):
    """A user's rule. Its own settings are added to a subclass."""

    horizons: tuple[int, ...] = _horizons(5)
    beta: tuple[float, ...] = setting((1.0,), sizes, "the rule's fast entries move by beta·T^−power", "beta")
    alpha_decay: tuple[float, ...] = setting(
        (0.0,), powers, "p in alpha/(t+1)^p; above 0, it makes --alpha-power 0 by default", "alpha_decay"
    )
    beta_decay: tuple[float, ...] = setting((0.0,), powers, "the same for beta", "beta_decay")
    judge: str = setting("average", choice("average", "last"), "average: the error's mean over t<T; last: at T")
    beside: str | None = setting(None, choice("gq"), "gq also runs Greedy-GQ on the same samples")


Kind = TypeVar("Kind", bound=MDPSettings)


def flag(name: str) -> str:
    """Return the flag of a setting."""
    return "--" + name.replace("_", "-")


def parse_settings(kind: type[Kind], given: Mapping[str, Any]) -> Kind:
    """Return checked settings. None stands for the default."""
    known, parsed = {item.name: item for item in fields(kind)}, {}
    for name, value in given.items():
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            hint = f"Did you mean {close[0]}?" if close else f"The settings are: {', '.join(known)}."
            raise InputError(f"Unknown setting {name!r}. {hint}")
        try:
            if value is not None:
                parsed[name] = known[name].metadata["parse"](value)
        except ValueError as error:
            raise InputError(f"{flag(name)} {error}.") from None
    settings = kind(**parsed)
    if isinstance(settings, Settings):
        settings.check()
    return settings
