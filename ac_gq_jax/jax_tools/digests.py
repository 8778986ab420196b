"""Short names for contents."""

import hashlib


def digest(*parts: str | bytes) -> str:
    """Return a short name for these contents."""
    hashes = (hashlib.sha256(part.encode() if isinstance(part, str) else part).digest() for part in parts)
    return hashlib.sha256(b"".join(hashes)).hexdigest()[:20]
