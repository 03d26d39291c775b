"""How a source is captured."""

from __future__ import annotations

from dataclasses import dataclass

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Size
from diffssr.data.layout import Layout


@dataclass(frozen=True, kw_only=True)
class Capture:
    """Settings of a source. Those left as None stay as the camera has them."""

    size: str | tuple[int, int] | None = None  # of one view
    fps: float | None = None
    sensor_mode: int | None = None  # CSI
    flip: int = 0  # as nvvidconv's flip-method: 2 is half a turn
    exposure_ms: float | None = None  # fixes one exposure for both eyes
    gain: float | None = None
    top_bottom: bool = False
    swap: bool = False
    max_skew_ms: float | None = None  # between two sources; by default half a frame
    timeout: float = 20  # seconds without a pair before the stream gives up

    def __post_init__(self) -> None:
        if self.size is not None:
            Size.of(self.size)
        if not all(value is None or 0 < value < 1e6 for value in (self.fps, self.exposure_ms, self.timeout)):
            raise DiffssrError("--fps, --exposure and --timeout must be positive.")
        if self.flip not in range(8) or not all(
            v is None or v >= 0 for v in (self.max_skew_ms, self.gain, self.sensor_mode)
        ):
            raise DiffssrError("--flip is 0 to 7, and --max-skew, --gain and --sensor-mode cannot be negative.")

    @property
    def layout(self) -> Layout:
        return Layout(self.top_bottom, self.swap)

    def picture_size(self, *, both_views: bool) -> Size | None:
        if self.size is None:
            return None
        width, height = Size.of(self.size)
        if not both_views:
            return Size(width, height)
        return Size(width, 2 * height) if self.top_bottom else Size(2 * width, height)

    @property
    def max_skew_ns(self) -> int | None:
        return None if self.max_skew_ms is None else round(self.max_skew_ms * 10**6)
