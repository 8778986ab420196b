"""Text as LaTeX that compiles under pdfLaTeX with no package, whatever characters it holds."""

import re
import unicodedata

TEXT = {char: "\\" + char for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    '"': r"\texttt{\char34}",
    "`": r"\`{}",
    "⁄": "/",
    **{char: f"{{{char}}}" for char in "[]*"},  # after a row's end they would be read as its options
    **{char: char for char in "ßæÆœŒøØłŁ–—‘’“”…°§"},
}
NAMED = (
    "·cdot ∞infty √surd ∝propto ≤le ≥ge ∇nabla ×times ≈approx ≠neq ±pm →to ←leftarrow ∈in ∑sum ∂partial ℓell ∼sim "
    "ϵepsilon ϕphi ϑvartheta ςvarsigma ⊤top µmu ‖|"
)
MATHS = {"<": "<", ">": ">", "|": "|", "−": "-", "′": "'"} | {entry[0]: "\\" + entry[1:] for entry in NAMED.split()}
ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)
MATHS_ACCENTS = {"\u0302": "hat", "\u0303": "tilde", "\u0304": "bar", "\u0307": "dot"}
GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"  # the others look Latin, and LaTeX has no name for them
LOOK_LATIN = dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True))
SCRIPTS = {"<super>": r"$^{\mathrm{%s}}$", "<sub>": r"$_{\mathrm{%s}}$"}


def escaped(text: str) -> str:
    """Return text that LaTeX shows as typed. A character that its own fonts lack shows as its code point."""
    letters = re.findall(".[\u0300-\u036f]*", " ".join(unicodedata.normalize("NFC", text).split()))
    return re.sub("-(?=-)", "-{}", "".join(map(_letter, letters)))  # two hyphens would join into a dash


def _letter(letter: str) -> str:
    """Return one character, with its accents."""
    if letter in TEXT:
        return TEXT[letter]
    if maths := _maths(letter):
        return f"${maths}$"
    if letter.isascii() and letter.isprintable():
        return letter
    parts = unicodedata.normalize("NFD", letter)
    base, mark = parts[:-1], parts[-1]
    if base and mark in MATHS_ACCENTS and (maths := _maths(base)):
        return f"$\\{MATHS_ACCENTS[mark]}{{{maths}}}$"
    if base and mark in ACCENTS:
        return f"\\{ACCENTS[mark]}{{{_letter(base)}}}"
    if len(letter) == 1 and (plainer := LOOK_LATIN.get(letter, unicodedata.normalize("NFKC", letter))) != letter:
        script = SCRIPTS.get(unicodedata.decomposition(letter).partition(" ")[0])
        if script and (plainer.isascii() or _maths(plainer)):
            return script % (_maths(plainer) or plainer)
        return escaped(plainer)
    return "".join(rf"{{[}}U+{ord(char):04X}{{]}}\allowbreak{{}}" for char in letter)


def _maths(letter: str) -> str:
    if len(letter) > 1 or letter not in GREEK:
        return MATHS.get(letter, "")
    name = unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")  # Unicode's spelling
    return "\\" + (name.lower() if letter.islower() else name.title())
