"""From cells to numbers, labels and names."""

import math
import re
import unicodedata
from pathlib import Path

NO_VALUE = {"", "na", "nan"}  # as R and pandas write a clip with no event

_GROUPED_THOUSANDS = re.compile(r"\d{1,3}(([, ]\d{3})+\.|([. ]\d{3})+,)\d+")
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
_TIMES_REMEMBERED = 100_000
_FORMULA = re.compile(r"'*[=+\-@]")


def number(text: str) -> float:
    """With a decimal point or comma; NaN for anything else."""
    plain = unicodedata.normalize("NFKC", text)
    if _GROUPED_THOUSANDS.fullmatch(plain):
        plain = re.sub(r"\D(?=.*\D)", "", plain)
    try:
        return float(plain.replace(",", "."))
    except ValueError:
        return math.nan


def is_number(text: str) -> bool:
    return math.isfinite(number(text))


class Times:
    """Reads one file's times, which must agree on the decimal mark."""

    def __init__(self) -> None:
        self._first_line_with: dict[str, int] = {}
        self._known: dict[str, float] = {}  # a large table repeats its times, which share memory

    def seconds(self, name: str, text: str, line: int) -> float:
        if "," in text:
            seconds, mark = number(text), "." if text.rfind(".") > text.rfind(",") else ","
        else:
            mark = "." if "." in text else ""
            try:
                seconds = float(text)
            except ValueError:
                seconds = number(text)
        if not 0 <= seconds < math.inf:
            raise ValueError(f"the {name} must be a number of seconds from 0 up, got {text[:80]!r}")
        self._first_line_with.setdefault(mark, line)
        if len(self._known) < _TIMES_REMEMBERED:
            self._known[text] = seconds
        return seconds

    def span(self, onset: str, offset: str, line: int) -> tuple[float, float]:
        start = self._known.get(onset) or self.seconds("onset", onset, line)
        end = self._known.get(offset) or self.seconds("offset", offset, line)
        if end < start:
            raise ValueError(f"the offset {offset} is before its onset {onset}")
        return start, end

    def check_marks(self, path: Path) -> None:
        lines = self._first_line_with
        if "," in lines and "." in lines:
            raise ValueError(
                f"{path}, line {lines[',']}: a time has a comma, but one on line "
                f"{lines['.']} has a point, so one of them may mark thousands"
            )
        commas = [text for text in self._known if "," in text] if "," in lines else []
        if commas and all(map(_MAYBE_THOUSANDS.fullmatch, commas)):
            # As with 950 and 1,020. Among real decimals, the latest time is seldom whole.
            latest = max(self._known, key=self._known.__getitem__)
            if "," not in latest:
                raise ValueError(
                    f"{path}, line {lines[',']}: beside the whole number {latest}, the comma in "
                    f"{commas[0]} may mark thousands: remove it, or use decimal points"
                )


def label_of(cell: str) -> str:
    return " ".join(unguarded(cell).split())


def guarded(text: str) -> str:
    """With an apostrophe in front if a spreadsheet would take it for a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
