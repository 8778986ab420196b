"""Telling our figures and pages from other files of the same name, which must not be overwritten.

A file is ours by a mark that we wrote into it, and never by its name, its looks or the files beside it.
"""

import json
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree

from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp.io.read_npz import MAKER
from ac_gq_jax.store import results

# The marks of the pages. If one is reworded, the pages written before are no longer known.
TITLE = "Finite-time rates of Greedy-GQ and neural actor-critic"
KEY_TITLE = "How to read a verdict"
HTML_START = (
    '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
    f'<meta name="viewport" content="width=device-width"><title>{TITLE}</title><style>'
)
TEX_MARK = f"% Written by {MAKER}."
MARKDOWN_MARK = f"<!-- Written by {MAKER}. -->"
# What `savefig` is given. With no date, a figure that is drawn again has the same bytes.
METADATA: dict[str, dict[str, str | None]] = {
    ".png": {"Software": MAKER},
    ".pdf": {"Creator": MAKER, "CreationDate": None},
    ".svg": {"Creator": MAKER, "Date": None},
}


def refuse_foreign(paths: Iterable[Path], force: bool) -> None:
    """Refuse to go on if writing `paths` would replace something that we did not write."""
    if force:
        return
    if foreign := [str(path) for path in paths if path.exists() and not is_ours(path)]:
        raise InputError(
            f"ac-gq did not write {', '.join(foreign)}, and would overwrite {'them' if foreign[1:] else 'it'}. "
            "Choose another --out, or pass --force."
        )


def is_ours(path: Path) -> bool:
    """Say whether the result, figure, page or summary at `path` bears our mark."""
    if not path.is_file():
        return False
    match path.suffix:
        case ".nc":
            return _is_our_result(path)
        case ".png":
            return _is_our_png(path.read_bytes())
        case ".pdf":
            return _is_our_pdf(path.read_bytes())
        case ".svg":
            return _is_our_svg(path.read_bytes())
        case ".npz":
            return _is_our_archive(path)
        case ".tex":
            return _text(path).startswith(TEX_MARK)
        case ".md":
            return _is_our_markdown(_text(path))
        case ".html":
            return _text(path).startswith(HTML_START)
        case ".json":
            return _is_our_summary(_text(path))
    return False


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace")


def _is_our_result(path: Path) -> bool:
    try:
        results.load(path)
    except InputError:
        return False
    return True


def _is_our_png(content: bytes) -> bool:
    entry = f"Software\0{MAKER}".encode()
    return len(entry).to_bytes(4) + b"tEXt" + entry in content  # a chunk is its length, its type and its data


def _is_our_pdf(content: bytes) -> bool:
    """Only the last object describes the file. A paper that includes our figure has that figure's description too."""
    last_object = rf"<< /Creator \({MAKER}\)\s/Producer \(Matplotlib[^)]*\) >>\nendobj\nxref\n"
    return re.search(last_object.encode(), content) is not None


def _is_our_svg(content: bytes) -> bool:
    """Only the outermost metadata describe the file. A drawing that includes our figure has ours further in."""
    try:
        return ElementTree.fromstring(content).findtext("{*}metadata//{*}creator//{*}title") == MAKER
    except (ElementTree.ParseError, ValueError, LookupError):  # the last two are for encodings that it cannot read
        return False


def _is_our_archive(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.comment == MAKER.encode()
    except zipfile.BadZipFile:
        return False


def _is_our_markdown(text: str) -> bool:
    """The title alone is no mark, since notes on the project may well have it."""
    is_report = text.startswith(f"# {TITLE}\n") and f"\n<details><summary>{KEY_TITLE}</summary>\n" in text
    return is_report or text.startswith(MARKDOWN_MARK)


def _is_our_summary(text: str) -> bool:
    """JSON has no comments, so the mark is our layout, with exactly our keys."""
    try:
        return text.startswith('{\n "rates": [') and list(json.loads(text)) == ["rates", "experiments", "failed"]
    except ValueError:
        return False
