"""What the back ends need to know of a front end, beside its window and filters."""

from typing import Any, NamedTuple


class Framing(NamedTuple):
    n_fft: int
    hop: int
    padding: int  # zeros appended to each clip
    dropped: int  # frames left out at each clip's end

    def computed_frames(self, samples: Any) -> Any:
        """The valid frames and those that `padding` adds, for an int, an array or a tensor."""
        extended = samples + self.padding
        count = (extended - self.n_fft % 2) // self.hop + 1 - self.dropped
        return count * (extended > 0)

    def valid_frames(self, samples: Any) -> Any:
        count = self.computed_frames(samples) - self.padding // self.hop
        return count * ((samples > 0) & (count > 0))


class Compression(NamedTuple):
    """Features are `slope` * log2(band) + `offset`, within limits in their own units."""

    slope: float
    offset: float
    floor: float
    ceiling: float  # may be infinite
    depth: float  # the farthest below its clip's maximum that a feature lies; may be infinite
