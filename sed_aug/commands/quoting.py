"""Quoting the values that people type and that Hydra's grammar has no place for."""

import os
import re

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

_NOT_ASCII = re.compile(r"(?<![^\[{,:])[^\[\]{},:]*[^\x00-\x7f][^\[\]{},:]*")
_PATH_KEY = re.compile(r"\+*(\w+\.)*(root|audio|folder|checkpoint|dir|cache_dir)")


def readable(word: str) -> str:
    """`word`, with quotes if Hydra needs them for a path, or for accents."""
    key, _, value = word.partition("=")
    names_a_path = bool(_PATH_KEY.fullmatch(key))
    if names_a_path and _is_misread(word, value):
        return f"{key}={_quoted(value)}"
    if word.startswith("-") or not value or _parses(word):
        return word
    path = os.path.expanduser(value)
    is_one_path = names_a_path and not re.search(r"[,$]|^['\"\[{]", value)
    if path != value or os.path.exists(path) or is_one_path:
        quoted = f"{key}={_quoted(path)}"
    else:
        quoted = f"{key}={_NOT_ASCII.sub(lambda part: _quoted(part[0].strip()), value)}"
    return quoted if _parses(quoted) else word


def _is_misread(word: str, path: str) -> bool:
    """Hydra takes 2024_05 for the number 202405, and a,b for a sweep."""
    if "," in path or not _parses(word):
        return "," in path and os.path.exists(path)
    read = OverridesParser.create().parse_override(word).value()
    return type(read) in (int, float) and str(read) != path


def _parses(word: str) -> bool:
    try:
        OverridesParser.create().parse_overrides([word])
    except HydraException:
        return False
    return True


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()
