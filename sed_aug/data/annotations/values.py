"""From cells to numbers, labels and names."""

import math
import re
import unicodedata
from pathlib import Path

NO_VALUE = {"", "na", "nan"}  # as R and pandas write a clip with no event
_YES = "1 1.0 1,0 y yes t true x ok pos positive tp valid correct accepted confirmed present"
_NO = "0 0.0 0,0 n no f false neg negative fp invalid incorrect rejected wrong absent"
MARKS = dict.fromkeys([*_YES.split(), "accept", "true positive"], True)
MARKS |= dict.fromkeys([*_NO.split(), "reject", "false positive", "not valid"], False)

_CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]\d(?:[.,]\d+)?)")
_GROUPED_THOUSANDS = re.compile(r"\d{1,3}(([, ]\d{3})+\.|([. ]\d{3})+,)\d+")
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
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


def time_of(text: str) -> float:
    """Seconds, from a number or from minutes and hours as in 1:05 and 0:01:05.2."""
    if clock := _CLOCK.fullmatch(text):
        return round(int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + number(clock[3]), 9)
    return number(text)


def is_time(text: str) -> bool:
    return math.isfinite(time_of(text))


def band(low: str, high: str, decimal_marks: str, is_needed: bool) -> tuple[float, float]:
    """In hertz. Audacity writes -1 for a bound that is not set."""
    bounds, is_clear = [], True
    for text in low, high:
        bounds.append(hertz if 0 <= (hertz := number(text)) < math.inf else math.nan)
        is_clear &= not math.isnan(hertz) or text.lower() in NO_VALUE
        is_clear &= text[-4:-3] in decimal_marks or not _MAYBE_THOUSANDS.fullmatch(text)
    if is_clear and not bounds[1] < bounds[0]:
        return bounds[0], bounds[1]
    if is_needed:
        rule = "must be hertz, the lower first, with the decimal mark of the times"
        raise ValueError(f"the frequencies {rule}, got {low[:80]!r} and {high[:80]!r}")
    return math.nan, math.nan


class Times:
    """Reads one file's times, which must agree on the decimal mark."""

    def __init__(self) -> None:
        self._first_line_with: dict[str, int] = {}
        self._known: dict[str, float] = {}  # a large table repeats its times, which share memory

    def seconds(self, name: str, text: str, line: int) -> float:
        try:
            seconds = float(text)
        except ValueError:
            seconds = time_of(text)
        mark = "," if text.rfind(",") > text.rfind(".") else "." if "." in text else ""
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

    def lasting(self, onset: str, duration: str, line: int) -> tuple[float, float]:
        start = self.seconds("onset", onset, line)
        return start, round(start + self.seconds("duration", duration, line), 9)

    def check_marks(self, path: Path) -> None:
        lines = self._first_line_with
        if "," in lines and "." in lines:
            raise ValueError(
                f"{path}, line {lines[',']}: a time has a comma, but one on line "
                f"{lines['.']} has a point, so one of them may mark thousands"
            )
        mark = "," if "," in lines else "."
        marked = [text for text in self._known if mark in text]
        if marked and all(map(_MAYBE_THOUSANDS.fullmatch, marked)):
            # As with 950 and 1,020. Among real decimals, the latest time is seldom whole.
            latest = max(self._known, key=self._known.__getitem__)
            is_padded = any(text.endswith("0") for text in marked) and len(latest) > 1
            if latest.isdigit() and (mark == "," or len(latest) > 2 or is_padded):
                raise ValueError(
                    f"{path}, line {lines[mark]}: beside the whole number {latest}, the '{mark}' "
                    f"in {marked[0]} may mark thousands: remove it, or else write {latest}{mark}0"
                )


def label_of(cell: str) -> str:
    return " ".join(unguarded(cell).split())


def guarded(text: str) -> str:
    """With an apostrophe in front if a spreadsheet would take it for a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
