"""The form of a dataset's fingerprint: SAMPLES.HOME.MORE, in hex.

SAMPLES is all that version 1 of the stored formats holds, so it must never be worked out differently. HOME tells
which key it was made with, and MORE covers what SAMPLES misses.
"""

import hmac
import json
import re
from typing import Any, Literal

_FINGERPRINT = re.compile(r"([0-9a-f]{32})(?:\.([0-9a-f]{8})\.([0-9a-f]{16}))?")


def fingerprint(key: bytes, facts: Any, more_facts: Any) -> str:
    def digest(value: Any) -> str:
        return hmac.digest(key, json.dumps(value).encode(), "sha256").hex()

    return f"{digest(facts)[:32]}.{digest('home')[:8]}.{digest(['more', more_facts])[:16]}"


def mismatch(saved: str, current: str) -> Literal["data", "home", "either"] | None:
    """Why saved fingerprints, one or several in a row, are not the current ones. None if they are."""
    olds, news = _FINGERPRINT.findall(saved), _FINGERPRINT.findall(current)
    if len(olds) != len(news) or not olds:
        return None if saved == current else "data"
    for old, new in zip(olds, news, strict=True):
        if not old[1]:
            if old[0] != new[0]:
                return "either"
        elif old != new:
            return "data" if old[1] == new[1] else "home"
    return None
