"""Telling our figures and pages from other files of the same name, which must not be overwritten."""

import json
from collections.abc import Iterable
from pathlib import Path

from ac_gq_jax.errors import InputError
from ac_gq_jax.maker import MAKER
from ac_gq_jax.store import results

TITLE = "Finite-time rates of Greedy-GQ and neural actor-critic"
TEX_MARK = f"% Written by {MAKER}."
# What `savefig` is given. With no date, a figure that is drawn again has the same bytes.
METADATA: dict[str, dict[str, str | None]] = {
    ".png": {"Software": MAKER},
    ".pdf": {"Creator": MAKER, "CreationDate": None},
    ".svg": {"Creator": MAKER, "Date": None},
}
# How each format then spells the maker's name, and a date.
MAKER_TAGS = {".png": b"tEXtSoftware\0", ".pdf": b"/Creator (", ".svg": b"<dc:title>"}
DATE_TAGS = (b"/CreationDate", b"<dc:date>")
FIRST_RESOLUTION = b"pHYs" + (5906).to_bytes(4)  # 150 dots an inch, in a PNG's dots a metre


def refuse_foreign(paths: Iterable[Path], force: bool) -> None:
    """Refuse to go on if writing `paths` would replace something that we did not write."""
    if force:
        return
    if foreign := [str(path) for path in paths if path.exists() and path.stat().st_size and not is_ours(path)]:
        raise InputError(
            f"ac-gq did not write {', '.join(foreign)}, and would overwrite {'them' if foreign[1:] else 'it'}. "
            "Choose another --out, or pass --force."
        )


def is_ours(path: Path) -> bool:
    """Say whether this release or an earlier one wrote the result, figure, page or summary at `path`."""
    if not path.is_file():
        return False
    match path.suffix:
        case ".nc":
            return _is_result(path)
        case ".png" | ".pdf" | ".svg":
            return _is_figure(path)
        case ".npz":
            return path.read_bytes().endswith(MAKER.encode())  # an archive ends with its comment
        case ".tex":
            return path.read_bytes().startswith(TEX_MARK.encode())
        case ".md":
            return path.read_bytes().splitlines()[:1] == [f"# {TITLE}".encode()]
        case ".html":
            return f"<title>{TITLE}</title>".encode() in path.read_bytes()
        case ".json":
            return _is_summary(path)
    return False


def _is_result(path: Path) -> bool:
    try:
        results.load(path)
    except InputError:
        return False
    return True


def _is_figure(path: Path) -> bool:
    content, tag = path.read_bytes(), MAKER_TAGS[path.suffix]
    if any(date in content for date in DATE_TAGS):  # such as a paper that includes a figure of ours
        return False
    if tag + MAKER.encode() in content:
        return True
    # The first release left Matplotlib's name, so its figures are known by their settings and by what lies beside them.
    alike = tag + b"Matplotlib" in content and (path.suffix != ".png" or FIRST_RESOLUTION in content)
    return alike and (is_ours(path.with_suffix(".nc")) or _is_in_summary(path))


def _is_in_summary(figure: Path) -> bool:
    try:
        experiments = json.loads(figure.with_name("summary.json").read_bytes())["experiments"]
        return any(one["name"] == figure.stem and "answers" in one for one in experiments)
    except (OSError, ValueError, LookupError, TypeError):
        return False


def _is_summary(path: Path) -> bool:
    try:
        summary = json.loads(path.read_bytes())
    except ValueError:  # cut short
        return path.name == "summary.json" and any(map(is_ours, path.parent.glob("*.nc")))
    return isinstance(summary, dict) and {"rates", "experiments", "failed"} <= summary.keys()
