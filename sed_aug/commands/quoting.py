"""Quoting the values that people type and that Hydra's grammar has no place for."""

import os
import re

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

_NOT_ASCII = re.compile(r"(?<![^\[{,:])[^\[\]{},:]*[^\x00-\x7f][^\[\]{},:]*")


def readable(word: str) -> str:
    """`word`, with quotes if Hydra needs them for a path that is there, or for accents."""
    key, _, value = word.partition("=")
    if word.startswith("-") or not value or _parses(word):
        return word
    path = os.path.expanduser(value)
    if path != value or os.path.exists(path):
        quoted = f"{key}={_quoted(path)}"
    else:
        quoted = f"{key}={_NOT_ASCII.sub(lambda part: _quoted(part[0].strip()), value)}"
    return quoted if _parses(quoted) else word


def _parses(word: str) -> bool:
    try:
        OverridesParser.create().parse_overrides([word])
    except HydraException:
        return False
    return True


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()
