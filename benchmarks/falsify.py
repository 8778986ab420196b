"""How reliably `falsify` judges the statements in examples/: `python benchmarks/falsify.py [NAME ...]`."""

import argparse
import runpy
import time
from pathlib import Path

from ac_gq_jax.search.counterexamples import falsify

EXAMPLES = [Path(__file__).parents[1] / "examples" / name for name in ("bounds.py", "published.py")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seeds", type=int, default=10)
    args = parser.parse_args()
    print("| statement | right verdicts | ratio | states of the witness | most CPU seconds |\n|---|---|---|---|---|")
    for name, bound in (item for file in EXAMPLES for item in runpy.run_path(str(file)).items()):
        truth = {"True": "holds", "Fals": "refuted"}.get((bound.__doc__ or "")[:4])
        if truth is None or name not in (args.names or [name]):
            continue
        findings, seconds = [], []
        for seed in range(args.seeds):
            began = time.process_time()
            findings.append(falsify(bound, seed=seed))
            seconds.append(time.process_time() - began)
        right = sum(each.verdict == truth for each in findings)
        ratios, states = [each.ratio for each in findings], [len(each.witness["reward"]) for each in findings]
        ranges = f"{min(ratios):.4g} to {max(ratios):.4g} | {min(states)} to {max(states)}"
        print(f"| `{name}` | {right} of {args.seeds} `{truth}` | {ranges} | {max(seconds):.0f} |", flush=True)


if __name__ == "__main__":
    main()
