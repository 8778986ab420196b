"""The `ac-gq` command. JAX is imported only once the arguments are known to be in order."""

import argparse
import atexit
import gc
import io
import json
import logging
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from ac_gq_jax import algorithms
from ac_gq_jax.catalogue import PAPERS, PROFILES, built_in
from ac_gq_jax.core.general_settings import CLAIMS, FALLBACKS, GENERAL_SETTINGS, ONE_MDP, worded
from ac_gq_jax.core.parsers import interval, switch
from ac_gq_jax.core.settings import Setting, flag, hint, parse_settings, shown
from ac_gq_jax.errors import InputError, ProcessLost, on_command_line
from ac_gq_jax.jax_tools.runtime import compile_quickly, use_machine
from ac_gq_jax.user_code import load_function

LATEX: dict[str, Any] = {"nargs": "?", "const": "", "metavar": "FILE.tex"}
# Between two garbage collections. Importing and tracing make millions, and at Python's 700 it never stops collecting.
YOUNG_OBJECTS = 100_000
LISTS = "A LIST is comma-separated. Several values make a dimension of the result."
OVERRIDES = (
    "Any flag of `ac-gq run`, such as --seeds 10 or --alpha 0.05, overrides every sweep that does not "
    "vary it. A list, as in --widths 16,64,256, overrides every sweep that does."
)


class Parser(argparse.ArgumentParser):
    """Reports a mistake as one message, and takes no abbreviations, which a later flag could break."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")

    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        arguments, unknown = self.parse_known_args(args, namespace)
        if unknown:
            advice = hint(unknown[0].lstrip("-").partition("=")[0], [action.dest for action in self._actions])
            raise InputError(f"unrecognized arguments: {' '.join(unknown)}. {advice or f'See `{self.prog} --help`.'}")
        return arguments

    def add_any_settings(self, words: Sequence[str]) -> None:
        """Take whichever other flags are among these words. Only an experiment's own rules know which exist."""
        typed = dict.fromkeys(word.partition("=")[0] for word in words if re.match(r"--\w", word))
        for word in (word for word in typed if word not in self._option_string_actions):
            name = word.removeprefix("--").replace("-", "_")
            how: dict[str, Any] = {"action": "append"} if name == "mdp" else {"nargs": "?", "const": True}
            if name.startswith("no_"):
                name, how = name.removeprefix("no_"), {"action": "store_false"}
            self.add_argument(word, dest=name, default=argparse.SUPPRESS, help=argparse.SUPPRESS, **how)

    def add_settings(self, options: Mapping[str, Setting]) -> None:
        for name, option in options.items():
            text, how = option.help.replace("%", "%%"), dict[str, Any](dest=name, default=argparse.SUPPRESS)
            if option.parse is switch:
                how["action"] = argparse.BooleanOptionalAction
            elif option.parse is GENERAL_SETTINGS["mdp"].parse:
                how |= {"action": "append", "metavar": "SPEC"}
            else:
                how["metavar"] = "LIST" if option.dimension else "VALUE"
            if (default := shown(option.default)) and option.default is not False:
                text = f"{text.partition(' (default:')[0]} (default: {default.replace('%', '%%')})"
            self.add_argument(flag(name), help=text, **how)

    def add_search(self, features: int, gamma: float) -> None:
        for name, default in {"states": 3, "actions": 2, "features": features, "seed": 0}.items():
            self.add_argument(flag(name), type=int, default=default, metavar="N", help=f"(default: {default})")
        self.add_argument("--gamma", type=discount, default=gamma, help=f"a number, or LOW,HIGH (default: {gamma})")
        self.add_argument("--out", metavar="FILE", help="the witness, as .npz, .md or .tex; its graph is a .png")
        self.add_argument("--force", action="store_true", help="overwrite those files")
        self.add_argument("--json", dest="as_json", action="store_true", help="print only JSON")


def discount(text: str) -> float | tuple[float, ...]:
    return interval(text) if "," in text else float(text)


def numbers(text: str) -> Any:
    values = [int(one) if one.strip().isdigit() else float(one) for one in text.split(",")]
    return values if "," in text else values[0]


def keyword(text: str) -> tuple[str, Any]:
    name, value = text.split("=")
    return name.strip(), numbers(value)


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0 if the work ran, 1 if an experiment or another process failed, or 2 for bad input."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console that lacks θ shows \u03b8, as its error stream does
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.set_threshold(YOUNG_OBJECTS)
    atexit.register(gc.freeze)  # or Python would search the whole heap again on its way out
    log = logging.getLogger("ac_gq_jax")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    on_command_line.set()
    try:
        words = _attach_negatives(sys.argv[1:] if argv is None else argv)
        arguments = vars(_parser(words).parse_args(words))
        return arguments.pop("handler")(**arguments) or 0
    except (InputError, OSError) as error:
        text = f"{error.filename}: {error.strerror}." if isinstance(error, OSError) and error.filename else error
        print(f"ac-gq: {text}", file=sys.stderr)
        return 2
    except ProcessLost as error:
        _leave(str(error), 1)
    except KeyboardInterrupt:
        _leave("interrupted. The same command goes on from the last checkpoint.", 130)
    finally:
        on_command_line.clear()


def run_script(file: str) -> NoReturn:
    """Run an experiment's file as `ac-gq reproduce FILE` does, with the script's own flags, and exit.

    Call it first in the file, under `if __name__ == "__main__"`: a script cannot make relative imports.
    """
    sys.exit(main(["reproduce", file, *sys.argv[1:]]))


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


def _parser(words: Sequence[str]) -> Parser:
    parser = Parser(prog="ac-gq", description="Reproduce the finite-time rates of Greedy-GQ and neural actor-critic.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, handler: Any, **options: Any) -> Any:
        one = commands.add_parser(name, help=handler.__doc__, description=handler.__doc__, **options)
        one.set_defaults(handler=handler)
        return one

    reproduce = command("reproduce", _reproduce, epilog=OVERRIDES)
    reproduce.add_argument("names", nargs="*", metavar="NAME", help="papers, all (the default), experiments or files")
    reproduce.add_argument("--profile", choices=PROFILES, default="quick", help="how much to run (default: quick)")
    reproduce.add_argument("--out", metavar="DIR", help="(default: results/PROFILE)")
    reproduce.add_argument("--force", action="store_true", help="run finished experiments again, and overwrite them")
    reproduce.add_argument("--dtype", metavar="VALUE", help="float32 or float64, for every sweep")
    reproduce.add_any_settings(words)
    command("list", _list)
    rules = command("algorithms", _algorithms)
    plot = command("plot", _plot)
    plot.add_argument("folder", metavar="DIR")
    plot.add_argument("experiments", nargs="*", metavar="FILE.py", help="your own experiments' files")
    plot.add_argument("--latex", **LATEX, help="write the verdicts as a table (default: DIR/verdicts.tex)")
    plot.add_argument("--force", action="store_true", help="overwrite files that ac-gq did not write")
    for name, handler in {"run": _run, "predict": _predict, "worst": _worst}.items():
        one = command(name, handler, epilog=f"`ac-gq {name} td --help` lists a rule's flags.")
        one.add_argument("algorithm", metavar="RULE", help=f"{', '.join(algorithms.built_in())}, or FILE.py:NAME")
        one.add_argument("flags", nargs=argparse.REMAINDER, metavar="...")
    falsify = command("falsify", _falsify)
    falsify.add_argument("bound", metavar="FILE.py:NAME", help="a function of x that returns two sides")
    falsify.add_search(features=2, gamma=0.9)
    maximise = command("maximise", _maximise, epilog="One flag may be a comma-separated list.")
    maximise.add_argument("function", metavar="FILE.py:NAME", help="a function of x that returns one number")
    for name, default in {"states": 3, "actions": 2, "features": 2, "gamma": 0.9, "seed": 0}.items():
        maximise.add_argument(flag(name), type=numbers, default=default, metavar="N", help=f"(default: {default})")
    maximise.add_argument(
        "--set", dest="keywords", type=keyword, action="append", metavar="NAME=N", help="a keyword of the function"
    )
    maximise.add_argument("--out", metavar="FILE.nc", help="the values and their witnesses")
    maximise.add_argument("--force", action="store_true", help="overwrite that file")
    claims = command("claims", _claims)
    claims.add_argument("ids", nargs="*", metavar="ID", help="such as gq.lemma-2 (default: all)")
    claims.add_settings(worded(CLAIMS, FALLBACKS))
    mdp = command("mdp", _mdp)
    mdp.add_argument("source", metavar="SPEC", help="garnet:S,A,B, frozen-lake, gym:ID, a .npz or a .csv")
    mdp.add_settings({name: one for name, one in worded(ONE_MDP, FALLBACKS).items() if name != "mdp"})
    for one in (rules, claims, mdp, maximise):
        one.add_argument("--json", dest="as_json", action="store_true", help="print only JSON")
    return parser


def _reproduce(names: list[str], **options: Any) -> int:
    """Run experiments, and write their results, figures and report."""
    use_machine()
    compile_quickly()
    from ac_gq_jax.reproduction import default_folder, reproduce

    return _print_summary(reproduce(*names, **options), options["out"] or default_folder(options["profile"]))


def _plot(folder: str, experiments: list[str], force: bool, latex: str | None) -> int:
    """Redraw the figures and the report from stored results."""
    from ac_gq_jax.report.tables import write_latex
    from ac_gq_jax.reproduction import plot, sweep_rows

    table = _latex_path(latex, Path(folder, "verdicts.tex"), force)
    status = _print_summary(summary := plot(folder, *experiments, force=force), folder)
    if table:
        write_latex(summary["rates"] + sweep_rows(Path(folder)), table)
        print(f"Table: {table}")
    return status


def _latex_path(given: str | None, default: Path, force: bool) -> Path | None:
    from ac_gq_jax.store.ownership import refuse_foreign

    if given is None:
        return None
    if (path := Path(given or default)).suffix != ".tex":
        raise InputError(f"--latex takes a file that ends in .tex, or nothing, and has {given!r}.")
    refuse_foreign([path], force)
    return path


def _print_summary(summary: dict, folder: str | Path) -> int:
    from ac_gq_jax.report.answers import answers, questions
    from ac_gq_jax.report.tables import aligned, overview

    findings = [f"{answer.theorem.name}: {answer.finding}" for answer in answers(summary)]
    print(aligned(overview(summary)), "", *findings, sep="\n")
    for title, some in questions(summary).items():
        print(f"{title}:", *some, sep="\n  ")
    for name, why in summary["failed"].items():
        print(f"{name} failed: {why}")
    print(f"Report: {Path(folder, 'report.html')}")
    return 1 if summary["failed"] else 0


def _list() -> None:
    """List the experiments, whether each is in the group papers, and what it answers."""
    for name, experiment in built_in().items():
        print(f"{name:16} {'papers' if name in PAPERS else '':6} {experiment.answers}")


def _algorithms(as_json: bool) -> None:
    """List the built-in rules, each with its source and its claim."""
    rules = list(map(algorithms.describe, algorithms.built_in()))
    print(json.dumps(rules, indent=1) if as_json else "\n".join(map("{name}\n  {source}\n  {claim}".format_map, rules)))


def _run(algorithm: str, flags: list[str]) -> None:
    """Run one sweep, store it, print its verdicts and draw it."""
    cluster = Parser(prog=f"ac-gq run {algorithm}", add_help=False)
    group = cluster.add_argument_group("several machines")
    group.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    group.add_argument("--processes", metavar="N", type=int)
    group.add_argument("--process-id", metavar="I", type=int)
    where, _ = cluster.parse_known_args(flags)  # JAX must join the cluster before a rule's file can start it
    use_machine()
    if any(value is not None for value in vars(where).values()):
        if None in vars(where).values():
            raise InputError("--coordinator, --processes and --process-id go together.")
        from ac_gq_jax.sweep.cluster import join_cluster

        join_cluster(**vars(where))
    from ac_gq_jax.report.tables import aligned, rate_rows, write_latex
    from ac_gq_jax.runs.commands import run
    from ac_gq_jax.verdicts.judge import fit_rates, rare_failures, tally_mdps

    parser = Parser(prog=cluster.prog, parents=[cluster], epilog=LISTS)
    parser.add_argument("--latex", **LATEX, help="write the verdicts as a table (default: FILE.tex)")
    options = _sweep_options(parser, algorithm, flags)
    table = _latex_path(options.pop("latex"), Path(options["out"]).with_suffix(".tex"), options["force"])
    result = run(algorithm, **{name: value for name, value in options.items() if name not in where})
    if not where.process_id:
        rates = [rate.row() for rate in fit_rates(result)]
        print(aligned(rate_rows(rates, named=True)), *tally_mdps(result), sep="\n")
        if any(rate["verdict"] in ("tight", "faster") for rate in rates):
            print(rare_failures(result))
        if table:
            write_latex(rates, table)
            print(f"Table: {table}")
        _draw(result, options["out"])


def _predict(algorithm: str, flags: list[str]) -> None:
    """Predict a sweep's errors, for horizons up to 1e15."""
    use_machine()
    from ac_gq_jax.report.tables import curve_table
    from ac_gq_jax.runs.commands import predict
    from ac_gq_jax.verdicts.judge import predicted_rates

    options = _sweep_options(Parser(prog=f"ac-gq predict {algorithm}", epilog=LISTS), algorithm, flags)
    result = predict(algorithm, **options)
    kind = result.attrs.get("prediction", "none")
    caveat = ", an approximation that sampled runs confirm to within 10%" if kind == "small-step" else ""
    print(*map(curve_table, predicted_rates(result)), f"Prediction: {kind}{caveat}", sep="\n\n")
    _draw(result, options["out"])


def _sweep_options(parser: Parser, algorithm: str, flags: list[str]) -> dict[str, Any]:
    from ac_gq_jax.core.cells import settings_of
    from ac_gq_jax.runs.commands import result_path
    from ac_gq_jax.store.ownership import refuse_foreign

    parser.add_argument("--out", metavar="FILE.nc", required=True, help="the result; the figure is FILE.png")
    parser.add_argument("--force", action="store_true", help="overwrite a finished result")
    parser.add_argument("--config", metavar="FILE", help="a .toml of settings, or a .nc result to run again")
    parser.add_argument("--case", metavar="LABEL", help="which sweep of an experiment's .nc to run again")
    parser.add_settings(settings_of(algorithms.get_rule(algorithm)))
    options = vars(parser.parse_args(flags))
    refuse_foreign([result_path(options["out"]).with_suffix(".png")], options["force"])
    return options


def _draw(result: Any, out: str) -> None:
    from ac_gq_jax.reproduction import draw_sweep

    draw_sweep(result, figure := Path(out).with_suffix(".png"))
    print(f"Step sizes: {result.attrs['step_sizes']}\nResult: {out}\nFigure: {figure}")


def _falsify(bound: str, out: str | None, force: bool, as_json: bool, **sizes: Any) -> None:
    """Search small MDPs for one that breaks an inequality."""
    use_machine()
    from ac_gq_jax.search.counterexamples import falsify

    function = load_function(bound)
    _report_search(lambda: falsify(function, **sizes), out, force, as_json)


def _maximise(function: str, keywords: list | None, out: str | None, force: bool, as_json: bool, **sizes: Any) -> None:
    """Search small MDPs for the worst case of a quantity, and fit its exponent."""
    use_machine()
    from ac_gq_jax.search.finding import plain
    from ac_gq_jax.search.maxima import describe, maximise
    from ac_gq_jax.store.files import atomically, check_writable

    if out is not None:
        check_writable(Path(out))
        if Path(out).exists() and not force:
            raise InputError(f"{out} exists. Choose another --out, or pass --force.")
    result = maximise(load_function(function), **sizes | dict(keywords or ()))
    arrays = {name: variable.values for name, variable in result.variables.items()}
    print(json.dumps(plain(result.attrs | arrays), indent=1) if as_json else describe(result))
    if out is not None:
        with atomically(Path(out)) as temporary:
            result.to_netcdf(temporary, engine="scipy")


def _worst(algorithm: str, flags: list[str]) -> None:
    """Search small MDPs for one on which a rule diverges."""
    use_machine()
    from ac_gq_jax.core.cells import settings_of
    from ac_gq_jax.search.divergence import worst
    from ac_gq_jax.search.rules import SEARCHED

    parser = Parser(prog=f"ac-gq worst {algorithm}")
    parser.add_search(features=2, gamma=0.95)
    parser.add_argument("--on-policy", action="store_true", help="tie the target policy to the behaviour")
    unused = (*SEARCHED, "states", "actions", "seed", "json", "on_policy", "predict", "beside", "along", "claimed")
    parser.add_settings(
        {key: one for key, one in settings_of(algorithms.get_rule(algorithm)).items() if key not in unused}
    )
    options = vars(parser.parse_args(flags))
    where = [options.pop(name) for name in ("out", "force", "as_json")]
    _report_search(lambda: worst(algorithm, **options), *where)


def _report_search(search: Callable[[], Any], out: str | None, force: bool, as_json: bool) -> None:
    from ac_gq_jax.report.witness import draw_finding
    from ac_gq_jax.store.files import check_writable
    from ac_gq_jax.store.ownership import refuse_foreign

    if out is not None:
        if (path := Path(out)).suffix not in (".npz", ".md", ".tex"):
            raise InputError(f"--out must end in .npz, .md or .tex, and is {out!r}.")
        check_writable(path)
        refuse_foreign([path, path.with_suffix(".png")], force)
    found = search()
    print(json.dumps(found.as_dict(), indent=1) if as_json else found)
    if out is not None:
        found.save(path)
        draw_finding(found, figure := path.with_suffix(".png"))
        print(f"Witness: {out}\nFigure: {figure}", file=sys.stderr if as_json else sys.stdout)


def _claims(ids: list[str], as_json: bool, **given: Any) -> None:
    """Check the papers' numbered claims."""
    use_machine()
    from ac_gq_jax.claims import check_claims, format_claims

    results = check_claims(*ids, **given)
    print(json.dumps(results, indent=1) if as_json else format_claims(results))


def _mdp(source: str, as_json: bool, **given: Any) -> None:
    """Show an MDP's sizes and optimal values, and which of the papers' assumptions it meets."""
    settings = parse_settings(ONE_MDP, given)
    from ac_gq_jax.core.models import read_mdp
    from ac_gq_jax.mdp.summary import format_summary, summarise

    summary = summarise(*read_mdp(source, settings), restart=settings["restart"])
    print(json.dumps(summary, indent=1) if as_json else format_summary(summary))
