"""The `ac-gq` command. JAX is imported only once the arguments are known to be in order."""

import argparse
import json
import logging
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NoReturn

from ac_gq_jax.api.catalogue import PROFILES, built_in
from ac_gq_jax.api.settings import ACSettings, ClaimSettings, GQSettings, MDPSettings, flag, parse_settings
from ac_gq_jax.api.values import switch
from ac_gq_jax.errors import InputError, ProcessLost
from ac_gq_jax.runtime import use_machine

BUILT_IN = {"gq": GQSettings, "ac": ACSettings}


class Parser(argparse.ArgumentParser):
    """Reports a mistake as one message, and takes no abbreviations, which a later flag could break."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")

    def add_settings(self, kind: type, skip: str = "") -> None:
        for item in (item for item in fields(kind) if item.name != skip):
            text, default = item.metadata["help"], item.default
            if item.metadata["parse"] is switch:
                self.add_argument(
                    flag(item.name), action=argparse.BooleanOptionalAction, default=argparse.SUPPRESS, help=text
                )
                continue
            if default is not None:
                text += (
                    f" (default: {','.join(f'{v:.7g}' for v in default) if isinstance(default, tuple) else default})"
                )
            metavar = "LIST" if item.metadata["dimension"] else "VALUE"
            self.add_argument(flag(item.name), default=argparse.SUPPRESS, metavar=metavar, help=text)


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0 if the work ran, 1 if an experiment or another process failed, or 2 for bad input."""
    log = logging.getLogger("ac_gq_jax")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    try:
        arguments = vars(_parser().parse_args(_attach_negatives(sys.argv[1:] if argv is None else argv)))
        return arguments.pop("handler")(**arguments) or 0
    except (InputError, OSError) as error:
        text = f"{error.filename}: {error.strerror}." if isinstance(error, OSError) and error.filename else error
        print(f"ac-gq: {text}", file=sys.stderr)
        return 2
    except ProcessLost as error:
        _leave(str(error), 1)
    except KeyboardInterrupt:
        _leave("interrupted. The same command goes on from the last checkpoint.", 130)


def _leave(message: str, status: int) -> NoReturn:
    """Exit at once. An orderly exit would wait for other threads and for processes that are gone."""
    print(f"\nac-gq: {message}", file=sys.stderr, flush=True)
    os._exit(status)


def _attach_negatives(argv: Sequence[str]) -> list[str]:
    """Write `--flag -1,1` as `--flag=-1,1`, since argparse takes such a value for a flag."""
    words: list[str] = []
    for word in argv:
        if words and re.fullmatch(r"--[\w-]+", words[-1]) and re.match(r"-[\d.]|-inf", word):
            word = f"{words.pop()}={word}"
        words.append(word)
    return words


def _parser() -> Parser:
    parser = Parser(prog="ac-gq", description="Reproduce the finite-time rates of Greedy-GQ and neural actor-critic.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, handler: Any, **options: Any) -> Any:
        one = commands.add_parser(name, help=handler.__doc__, description=handler.__doc__, **options)
        one.set_defaults(handler=handler)
        return one

    reproduce = command("reproduce", _reproduce)
    reproduce.add_argument("names", nargs="*", metavar="NAME", help="experiments, or files of your own (default: all)")
    reproduce.add_argument("--profile", choices=PROFILES, default="quick", help="how much to run (default: quick)")
    reproduce.add_argument("--out", metavar="DIR", help="(default: results/PROFILE)")
    reproduce.add_argument("--force", action="store_true", help="run finished experiments again, and overwrite them")
    command("list", _list)
    plot = command("plot", _plot)
    plot.add_argument("folder", metavar="DIR")
    plot.add_argument("experiments", nargs="*", metavar="FILE.py", help="your own experiments' files")
    run = command("run", _run, epilog="`ac-gq run gq --help` lists an algorithm's flags.")
    run.add_argument("algorithm", metavar="gq|ac|FILE.py:NAME", help="Greedy-GQ, actor-critic or a rule of your own")
    run.add_argument("flags", nargs=argparse.REMAINDER, metavar="...")
    claims = command("claims", _claims)
    claims.add_argument("ids", nargs="*", metavar="ID", help="such as gq.lemma-2 (default: all)")
    claims.add_settings(ClaimSettings)
    mdp = command("mdp", _mdp)
    mdp.add_argument("source", metavar="SPEC", help="garnet:S,A,B, frozen-lake, gym:ID, a .npz or a .csv")
    mdp.add_settings(MDPSettings, skip="mdp")
    for one in (claims, mdp):
        one.add_argument("--json", dest="as_json", action="store_true", help="print only JSON")
    return parser


def _reproduce(names: list[str], **options: Any) -> int:
    """Run experiments, and write their results, figures and report."""
    use_machine()
    from ac_gq_jax.api.reproduction import default_folder, reproduce

    return _print_summary(reproduce(*names, **options), options["out"] or default_folder(options["profile"]))


def _plot(folder: str, experiments: list[str]) -> int:
    """Redraw the figures and the report from stored results."""
    from ac_gq_jax.api.reproduction import plot

    return _print_summary(plot(folder, *experiments), folder)


def _print_summary(summary: dict, folder: str | Path) -> int:
    from ac_gq_jax.report.pages import overview

    for row in overview(summary):
        verdicts = "; ".join(filter(None, [row["verdicts"], row["controls"] and f"controls: {row['controls']}"]))
        print(f"{row['experiment']}: {row['quantity']} along {row['along']}: {row['slopes']}, {verdicts}")
    for name, why in summary["failed"].items():
        print(f"{name} failed: {why}")
    print(f"Report: {Path(folder, 'report.html')}")
    return 1 if summary["failed"] else 0


def _list() -> None:
    """List the experiments, and what each answers."""
    for name, experiment in built_in().items():
        print(f"{name:16} {experiment.answers}")


def _run(algorithm: str, flags: list[str]) -> None:
    """Run one sweep, store it, print its verdicts and draw it."""
    cluster = Parser(prog=f"ac-gq run {algorithm}", add_help=False)
    group = cluster.add_argument_group("several machines")
    group.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    group.add_argument("--processes", metavar="N", type=int)
    group.add_argument("--process-id", metavar="I", type=int)
    epilog = "A LIST is comma-separated. Several values make a dimension of the result."
    parser = Parser(prog=cluster.prog, parents=[cluster], epilog=epilog)
    parser.add_argument("--out", metavar="FILE.nc", required=True, help="the result; the figure is FILE.png")
    parser.add_argument("--force", action="store_true", help="overwrite a finished result")
    parser.add_argument("--config", metavar="FILE", help="a .toml of settings, or a .nc result to run again")
    parser.add_argument("--case", metavar="LABEL", help="which sweep of an experiment's .nc to run again")
    where, _ = cluster.parse_known_args(flags)  # JAX must join the cluster before a rule's file can start it
    if algorithm in BUILT_IN:
        parser.add_settings(BUILT_IN[algorithm])
        options = vars(parser.parse_args(flags))
    use_machine()
    if any(value is not None for value in vars(where).values()):
        if None in vars(where).values():
            raise InputError("--coordinator, --processes and --process-id go together.")
        from ac_gq_jax.sweep.cluster import join_cluster

        join_cluster(**vars(where))
    from ac_gq_jax.api import reproduction, rule_plan, runs
    from ac_gq_jax.api.judge import fit_rates

    if algorithm not in BUILT_IN:
        parser.add_settings(rule_plan.settings_kind(rule_plan.load_rule(algorithm)))
        options = vars(parser.parse_args(flags))
    result = runs.run(algorithm, **{name: value for name, value in options.items() if name not in where})
    if not where.process_id:
        for rate in fit_rates(result):
            print(rate)
        reproduction.draw_sweep(result, figure := Path(options["out"]).with_suffix(".png"))
        print(f"Result: {options['out']}\nFigure: {figure}")


def _claims(ids: list[str], as_json: bool, **given: Any) -> None:
    """Check the papers' numbered claims."""
    use_machine()
    from ac_gq_jax.api.questions import check_claims
    from ac_gq_jax.claims import format_claims

    results = check_claims(*ids, **given)
    print(json.dumps(results, indent=1) if as_json else format_claims(results))


def _mdp(source: str, as_json: bool, **given: Any) -> None:
    """Show an MDP's sizes and optimal values, and which of the papers' assumptions it meets."""
    settings = parse_settings(MDPSettings, given | {"mdp": source})
    from ac_gq_jax.api.plan import read_mdp
    from ac_gq_jax.mdp.summary import format_summary, summarise

    summary = summarise(*read_mdp(settings), restart=settings.restart)
    print(json.dumps(summary, indent=1) if as_json else format_summary(summary))
