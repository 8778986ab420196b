"""What an experiment says beside its figure."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Description:
    """An experiment's caption, in plain text.

    Attributes:
        claim: what the paper says.
        settings: what we ran, and the choices that the paper left to us.
        seen: what came out, with numbers taken from the results.
        table: optional rows to show, each a mapping from column name to text.
    """

    claim: str
    settings: str
    seen: str
    table: list[dict[str, str]] = field(default_factory=list)
