"""summary.json, and the same content as a self-contained web page and as Markdown."""

import base64
import io
import json
import re
import shlex
import struct
from html import escape
from pathlib import Path

from matplotlib.figure import Figure

from ac_gq_jax.report.answers import Answer, answers, figure_rows, questions
from ac_gq_jax.report.settings_used import changed_by, flag_words
from ac_gq_jax.report.style import style
from ac_gq_jax.report.tables import Row, overview, rate_rows
from ac_gq_jax.store.files import atomically
from ac_gq_jax.store.ownership import HTML_START, KEY_TITLE, METADATA, TITLE

PAGES = ("summary.json", "report.html", "report.md")
HEADLINE_FIGURE = "report.png"
LEAD = (
    "Two papers prove that the error of a reinforcement-learning algorithm falls as 1/√T over T steps. For "
    "actor-critic there is also a term 1/√m, where m is the width of the critic's network. We ran both algorithms on "
    "small MDPs, where the errors can be computed exactly. They are defined below the figure. A fit is the slope of "
    "one error on log-log axes, where −0.50 is claimed. It is “tight” if it is within 0.1 of that, “faster” if the "
    "error falls faster, and “inconclusive” if the slope is too noisy or is still changing. There is one fit for each "
    "MDP, network and source of samples (independent draws, or one trajectory). The rows “on random MDPs” repeat an "
    "experiment on newly drawn MDPs, and the others use one or two fixed MDPs of 5 to 10 states."
)
SECOND_HALF = (
    "Each T is a separate run, with a constant step size proportional to 1/√T. The weights then need about √T steps to "
    "get from their initial values to near the solution. The error is large during those √T of the T steps, which "
    "alone adds about 1/√T to the run's average. That can hide a small error that never goes "
    "away. So we also fit the average over the second half, steps T/2 to T, where the error that remains comes mostly "
    "from noisy updates. As an extra condition, we call the whole run “tight” only if this second half does not "
    "fall clearly more slowly than 1/√T."
)
FIGURES = (
    "The Greedy-GQ paper's Figures 1 to 4 find no significant difference between three variants of the algorithm: one "
    "sample a step; mini-batches; and several updates of the auxiliary weights for each update of the main ones. It "
    "does not give its initial weights, its softmax temperature or the distribution of its random features, so we "
    "choose those. We compare the smallest ‖∇J‖² that each variant reaches."
)
KEY = (
    "A slope is that of log mean error on log T or log m, with a 95% interval over seeds. “tight”: consistent with the "
    "claimed rate, to within 0.1. “faster”: the bound holds and is loose here. “slower”: the error, or its mean over "
    "the second half of each run, falls more slowly than claimed over this range. “inconclusive”: the tables under "
    "the experiment's figure say why, and what would settle it. We also run set-ups that break a theorem's "
    "assumptions, as negative controls, to check that they are not tight. The theorems are upper bounds and the range "
    "is finite, so no verdict is a proof. A problem that hits fewer than about 3/n of all runs, such as a rare "
    "divergence, may appear in none of our n seeds. Bands hold 90% of the seeds. A dashed line shows a claimed "
    "slope, at any height. “Predicted” curves are calculated from the algorithm's equations. α and β are step sizes."
)
HEADLINE, PAPERS, ERRATA, RELATED, OWN = SECTIONS = (
    "The two theorems, drawn",
    "The papers' other claims and figures",
    "Errata, by cause",
    "Related algorithms",
    "Your experiments",
)
CSS = """
body { font: 16px/1.45 system-ui, sans-serif; color: #1a1a1a; background: white; max-width: 72rem; margin: 1.2rem auto;
       padding: 0 1rem }
h1 { font-size: 1.5rem; margin: 0 } h2 { margin-top: 2.5rem; border-bottom: 1px solid #ccc } h3 { margin: 2rem 0 .5rem }
p { max-width: 60rem; margin: .6rem 0 } img { max-width: 100% } code { font-size: 13px; overflow-wrap: anywhere }
.cards { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(24rem, 100%), 1fr)); gap: 1rem }
.card { border: 1px solid #ccc; border-radius: 6px; padding: .2rem 1rem .8rem; min-width: 0 }
.card h2 { margin: .5rem 0 0; border: 0; font-size: 1.2rem } .source { color: #555; font-size: 13px; margin: 0 }
summary { cursor: pointer; color: #0b5c94 } .scroll { overflow-x: auto; margin: .6rem 0 0 }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { text-align: left; vertical-align: top; padding: .2rem .6rem; border-bottom: 1px solid #e4e4e4 }
.number, td a { white-space: nowrap } .tight, .holds { background: #d6ecf8 } .faster { background: #d9f2e8 }
.slower, .refuted, .failed { background: #fbe0cc } .inconclusive { background: #eee }
body { overflow-wrap: break-word } sub { line-height: 0 } .glance { display: none } .card table { width: 100% }
@media (max-width: 51rem) { .glance { display: block } }
@media (max-width: 30rem) {
  body { font-size: 15px; padding: 0 .7rem } h1 { font-size: 1.25rem } table { font-size: 13px }
  .card { padding: .2rem .6rem .6rem } th, td { padding: .2rem .3rem }
}
"""
SHADED = {"tight", "holds", "faster", "slower", "refuted", "inconclusive"}


def write_pages(folder: Path, summary: dict) -> None:
    """Write summary.json, report.html and report.md."""
    texts = (
        json.dumps(summary, indent=1, ensure_ascii=False, allow_nan=False) + "\n",
        _page(_Html(folder), summary),
        _page(_Markdown(), summary),
    )
    for name, text in zip(PAGES, texts, strict=True):
        with atomically(folder / name) as temporary:
            temporary.write_text(text, encoding="utf-8")


def _page(write: "_Html | _Markdown", summary: dict) -> str:
    """The answer comes first, then the figures, and the details are folded away."""
    found, entries = answers(summary), summary["experiments"]
    parts = [write.failure(f"{name} failed: {why}") for name, why in summary["failed"].items()]
    changed = {entry["name"]: entry["flags"] for entry in entries if entry.get("flags")}
    parts += [write.text(changed_by(flags), name) for name, flags in changed.items()]
    if found:
        parts += [write.text(LEAD), write.picture(HEADLINE_FIGURE, "The rates in T and in m"), write.text(SECOND_HALF)]
    parts += [write.cards(found), write.text(_errata(entries), "The proofs")]
    if figure_table := figure_rows(summary):
        parts += [write.heading("The papers' own figures"), write.text(FIGURES), write.table(figure_table)]
    parts += [write.listing(title, some) for title, some in questions(summary).items()]
    parts += [write.text(_provenance(entries))]
    parts += [write.folded(KEY_TITLE, write.text(KEY))]
    parts += [write.folded("Every verdict", write.table(overview(summary)))]
    figures = [answer.theorem.figure for answer in found]
    for section in SECTIONS:
        some = [entry for entry in entries if _section(entry, figures) == section]
        parts += [write.heading(section)] * bool(some) + [
            part for entry in some for part in _entry(write, entry, summary)
        ]
    return write.page([part for part in parts if part])


def _section(entry: dict, headline: list[str]) -> str:
    if not entry.get("built_in"):
        return OWN
    if entry["name"] in headline:
        return HEADLINE
    return ERRATA if entry["name"] == "claims" else PAPERS if re.match("gq-|ac-|families", entry["name"]) else RELATED


def _entry(write: "_Html | _Markdown", entry: dict, summary: dict) -> list[str]:
    name, rates = entry["name"], [rate for rate in summary["rates"] if rate["experiment"] == entry["name"]]
    target = name if entry.get("built_in") else entry.get("file", f"{name}.py")
    flags = ["--profile", entry["profile"], *flag_words(entry.get("flags", {}))]
    command = shlex.join(["ac-gq", "reproduce", target, *flags])
    details = [
        write.text(entry["settings"], "Our settings"),
        write.table(rate_rows(rates)),
        write.table(entry["table"]),
    ]
    return [
        write.title(name, entry["answers"]),
        write.table(entry.get("highlights", [])),
        write.figure(name, command),
        write.text(entry["claim"], "The claim"),
        write.text(entry["seen"], "What we saw"),
        write.folded("Settings and tables", *details),
    ]


def _errata(entries: list[dict]) -> str:
    entry: dict = next((one for one in entries if _section(one, []) == ERRATA), {})
    if not (causes := entry.get("highlights")):
        return ""
    serious = [row for row in causes if "substantive" in row["grade"]]
    ids = ", ".join(row["claims that fail as printed"] for row in serious)
    papers = " and ".join(name for key, name in (("gq.", "Greedy-GQ"), ("ac.", "actor-critic")) if key in ids)
    mended = all(row["corrected"].startswith("holds") for row in entry["table"] if row["verdict"] == "refuted")
    return (
        f"Checking the proofs step by step found {len(causes)} errors. "
        + f"{len(serious)} of them affect a theorem on {papers} as it is stated. " * bool(serious)
        + "We corrected them all without changing a rate, and a search over small MDPs breaks no correction. " * mended
        + f"See “{ERRATA}”."
    )


def _provenance(entries: list[dict]) -> str:
    profiles, devices = (", ".join(dict.fromkeys(entry[key] for entry in entries)) for key in ("profile", "device"))
    advice = " It only checks that everything runs." if profiles == "smoke" else ""
    return f"Run on {devices}, with the {profiles} profile.{advice}" if profiles else ""


def _sized(png: bytes) -> str:
    """Return the CSS that shows a figure's type at about the size of the text and, on a phone, as in print."""
    if not (density := re.search(rb"pHYs(.{4}).{4}\x01", png[:1024], re.DOTALL)):
        return ""
    pixels, a_metre = struct.unpack(">II", png[16:20] + density[1])
    inches = pixels / max(a_metre, 1) / 0.0254
    return f"width: {144 * inches:.0f}px; min-width: {96 * min(inches, 7):.0f}px"


def _typeset(words: str) -> str:
    """Return text as HTML, with Δ's subscripts, and no break inside 1/√T or after a verdict's count."""
    html = re.sub(r"Δ_([VQ])", r"Δ<sub>\1</sub>", escape(words))
    return re.sub(r"1/√\w|\d+ (?:tight|faster|slower|inconclusive)", r'<span class="number">\g<0></span>', html)


class _Html:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def page(self, parts: list[str]) -> str:
        body = "\n".join([f"<h1>{TITLE}</h1>", *parts])
        return f"{HTML_START}{CSS}</style></head><body>\n{body}\n</body></html>\n"

    def text(self, words: str, lead: str = "") -> str:
        return f"<p>{f'<b>{lead}.</b> ' * bool(lead)}{_typeset(words)}</p>" * bool(words)

    def failure(self, words: str) -> str:
        return f'<p class="failed">{escape(words)}</p>'

    def heading(self, words: str) -> str:
        return f"<h2>{escape(words)}</h2>"

    def title(self, name: str, words: str) -> str:
        return f'<h3 id="{escape(name)}">{_typeset(words or name)}</h3>'

    def folded(self, title: str, *parts: str) -> str:
        return f"<details><summary>{title}</summary>{''.join(parts)}</details>" * any(parts)

    def listing(self, title: str, items: list[str]) -> str:
        return f"<p><b>{escape(title)}:</b></p><ul>{''.join(f'<li>{_typeset(item)}</li>' for item in items)}</ul>"

    def picture(self, file: str, words: str) -> str:
        if not (path := self.folder / file).exists():
            return ""
        source = f"data:image/png;base64,{base64.b64encode(png := path.read_bytes()).decode()}"
        return f'<div class="scroll"><img alt="{escape(words)}" style="{_sized(png)}" src="{source}"></div>'

    def figure(self, name: str, command: str) -> str:
        picture = self.picture(f"{name}.png", f"The figure of {name}")
        return picture and f"{picture}<p>To redraw it: <code>{escape(command)}</code></p>"

    def cards(self, found: list[Answer]) -> str:
        cards = (
            f'<div class="card"><h2>{theorem.name}</h2><p class="source">{escape(theorem.source)}</p>'
            f"<p>{self.formula(theorem.formula)}</p>{self.text(theorem.meaning)}<p><b>{escape(finding)}</b></p>"
            f"{self.table(rows)}</div>"
            for theorem, finding, rows in found
        )
        # On a phone the cards fill several screens, so their findings come first.
        glance = "".join(self.text(f"{theorem.brief} {finding}", theorem.name) for theorem, finding, _ in found)
        return f'<div class="glance">{glance}</div><div class="cards">{"".join(cards)}</div>' * bool(found)

    def formula(self, tex: str) -> str:
        """It is drawn now, so that the page needs no script."""
        figure, drawn = Figure(figsize=(0.1, 0.1)), io.BytesIO()
        figure.text(0, 0, "$" + tex.replace(r"\frac", r"\dfrac") + "$", size=14, math_fontfamily="cm")
        with style():
            figure.savefig(drawn, format="svg", bbox_inches="tight", pad_inches=0.02, metadata=METADATA[".svg"])
        return (
            f'<img alt="{escape(tex)}" src="data:image/svg+xml;base64,{base64.b64encode(drawn.getvalue()).decode()}">'
        )

    def table(self, rows: list[Row]) -> str:
        def cell(column: str, text: str) -> str:
            if column == "experiment":
                return f'<td><a href="#{escape(text)}">{escape(text)}</a></td>'
            word = text.lstrip("0123456789 ")
            kind = word if word in SHADED else "number" if column in ("slope", "slopes", "claimed") else ""
            return f'<td class="{kind}">{_typeset(text)}</td>'

        columns = list(rows[0]) if rows else []
        head = "".join(f"<th>{_typeset(column)}</th>" for column in columns)
        body = "\n".join(f"<tr>{''.join(cell(key, str(row.get(key, ''))) for key in columns)}</tr>" for row in rows)
        return f'<div class="scroll"><table><tr>{head}</tr>\n{body}</table></div>' * bool(rows)


class _Markdown:
    def page(self, parts: list[str]) -> str:
        return "\n\n".join([f"# {TITLE}", *parts]) + "\n"

    def text(self, words: str, lead: str = "") -> str:
        plain = re.sub(r"([\\`*|<>$~\[\]]|(?<!\w)_|_(?!\w))", r"\\\1", words).replace("\n", " ")
        return (f"**{lead}.** " * bool(lead) + plain) * bool(words)

    def failure(self, words: str) -> str:
        return f"**{self.text(words)}**"

    def heading(self, words: str) -> str:
        return f"## {words}"

    def title(self, name: str, words: str) -> str:
        return f"### {self.text(name)}\n\n{self.text(words)}"

    def folded(self, title: str, *parts: str) -> str:
        return "\n\n".join([f"<details><summary>{title}</summary>", *filter(None, parts), "</details>"]) * any(parts)

    def listing(self, title: str, items: list[str]) -> str:
        return "\n".join([f"**{title}:**\n", *(f"- {self.text(item)}" for item in items)])

    def picture(self, file: str, words: str) -> str:
        return f"![{self.text(words)}](<{file}>)"

    def figure(self, name: str, command: str) -> str:
        return f"{self.picture(f'{name}.png', name)}\n\nTo redraw it: `` {command} `` ([PDF](<{name}.pdf>))"

    def cards(self, found: list[Answer]) -> str:
        return "\n\n".join(
            f"## {theorem.name}\n\n{self.text(theorem.source)}:\n\n$$\n{theorem.formula}\n$$\n\n"
            f"{self.text(theorem.meaning)}\n\n**{finding}**\n\n{self.table(rows)}"
            for theorem, finding, rows in found
        )

    def table(self, rows: list[Row]) -> str:
        lines = [[*map(self.text, rows[0])], ["---"] * len(rows[0])] if rows else []
        lines += [
            [f"[{self.text(v)}](#{v})" if key == "experiment" else self.text(str(v)) for key, v in row.items()]
            for row in rows
        ]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)
