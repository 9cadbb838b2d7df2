"""Reading the time at which a recording starts from the name that its recorder gave it."""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import PurePosixPath

_DATE_AND_TIME = re.compile(
    r"(?<!\d)((?:19|20)\d\d)[-_]?(\d\d)[-_]?(\d\d)[-_$T ]?(\d\d)[-_:.]?(\d\d)[-_:.]?(\d\d)"
    r"(?:[_.](\d{3}|\d{6}))?(?!\d)"
)
# Early AudioMoths wrote the Unix time. Only 2016 to 2029 is accepted, since ids look the same.
_HEXADECIMAL = re.compile(r"(5[7-9A-F]|6[0-9A-F])[0-9A-F]{6}\.WAV")


def find_start_time(recording: str) -> datetime | None:
    """Return the first date and time in a file's name, as its recorder's clock showed them."""
    path = PurePosixPath(recording)
    if _HEXADECIMAL.fullmatch(path.name):
        return datetime(1970, 1, 1) + timedelta(seconds=int(path.stem, 16))
    for *fields, fraction in _DATE_AND_TIME.findall(path.stem):
        with suppress(ValueError):  # other digits, such as a serial number
            start = datetime.strptime(" ".join(fields), "%Y %m %d %H %M %S")
            return start + timedelta(seconds=float(f"0.{fraction}"))
    return None
