"""What a check found."""

from dataclasses import dataclass

PROBLEMS = ("offset", "mask", "mix", "in_place", "padding", "unreadable")


@dataclass(frozen=True)
class Finding:
    """The worst case of one problem in one stream. `frames` are that stream's own."""

    stream: str
    problem: str
    frames: float
    detail: str

    def __str__(self) -> str:
        return f"{self.stream}: {self.detail}"


@dataclass(frozen=True)
class AlignmentReport:
    """`active_trials` are those in which the transform changed anything."""

    findings: tuple[Finding, ...]
    trials: int
    active_trials: int
    padding_checked: bool

    @property
    def ok(self) -> bool:
        return not self.findings

    @property
    def left_behind(self) -> dict[str, float]:
        """For each stream that does not follow the features in time, by how many frames."""
        return {**self._frames("mask"), **self._frames("offset")}

    @property
    def mixed_differently(self) -> tuple[str, ...]:
        return tuple(self._frames("mix"))

    @property
    def changed_inputs(self) -> tuple[str, ...]:
        return tuple(self._frames("in_place"))

    @property
    def padding_read(self) -> tuple[str, ...]:
        return tuple(self._frames("padding"))

    def assert_ok(self) -> None:
        if not self.ok:
            raise AssertionError(str(self))

    def __bool__(self) -> bool:
        """So that `assert check_alignment(...)` can fail."""
        return self.ok

    def __str__(self) -> str:
        count = len(self.findings)
        summary = f"{count or 'No'} problem{'s' * (count > 1)} in {self.trials} trials"
        summary += f" (the transform acted in {self.active_trials}"
        summary += ")" if self.padding_checked else "; padding was not checked)"
        return "\n  ".join([summary, *map(str, self.findings)])

    def _frames(self, problem: str) -> dict[str, float]:
        return {each.stream: each.frames for each in self.findings if each.problem == problem}
