"""How a source is captured."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, get_args

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Size
from diffssr.data.layout import Layout

WhiteBalance = Literal[
    "auto", "incandescent", "fluorescent", "warm-fluorescent", "daylight", "cloudy-daylight", "twilight", "shade"
]
# The settings that only some sources use, with their flags.
FLAGS = {
    "size": "--capture-size",
    "fps": "--fps",
    "sensor_mode": "--sensor-mode",
    "exposure_ms": "--exposure",
    "gain": "--gain",
    "white_balance": "--white-balance",
    "max_skew_ms": "--max-skew",
    "joined": "--joined",
}


@dataclass(frozen=True, kw_only=True)
class Capture:
    """Settings of a source. Those left as None stay as the camera has them.

    Args:
        size: Of one view, as `"WxH"` or a tuple.
        fps: Frames a second: a camera's, or that of a folder whose names hold no times.
        sensor_mode: A CSI sensor's mode.
        flip: As nvvidconv's flip-method: 2 is half a turn.
        exposure_ms: One fixed exposure for both eyes.
        gain: One fixed gain for both eyes.
        white_balance: One fixed white balance for both CSI eyes. With `exposure_ms` it is `daylight` unless given.
        top_bottom: The views are one above the other, not side by side.
        swap: The right view comes first.
        max_skew_ms: How far apart two sources' pictures may be and still pair. By default half a frame.
        timeout: The seconds without a pair after which the stream gives up.
        joined: Each file of a folder holds both views.
        bit_depth: How many bits of a 16-bit picture are used. By default the fewest that hold its values.
    """

    size: str | tuple[int, int] | None = None
    fps: float | None = None
    sensor_mode: int | None = None
    flip: int = 0
    exposure_ms: float | None = None
    gain: float | None = None
    white_balance: WhiteBalance | None = None
    top_bottom: bool = False
    swap: bool = False
    max_skew_ms: float | None = None
    timeout: float = 20
    joined: bool = False
    bit_depth: int | None = None

    def __post_init__(self) -> None:
        for flag, value, least, most in (
            ("A side of --capture-size", None if self.size is None else max(Size.of(self.size)), 1, 32768),
            ("--fps", self.fps, 0.001, 10_000),
            ("--sensor-mode", self.sensor_mode, 0, 255),
            ("--flip", self.flip, 0, 7),
            ("--exposure", self.exposure_ms, 0.001, 10**6),
            ("--gain", self.gain, 0, 10**6),
            ("--max-skew", self.max_skew_ms, 0, 10**9),
            ("--timeout", self.timeout, 0.001, 10**6),
            ("--bit-depth", self.bit_depth, 8, 16),
        ):
            if value is not None and not least <= value <= most:
                raise DiffssrError(f"{flag} cannot be {value}. Give {least} to {most}.")
        if self.white_balance not in (None, *(names := get_args(WhiteBalance))):
            raise DiffssrError(f"--white-balance cannot be {self.white_balance}. Give one of {', '.join(names)}.")

    @property
    def layout(self) -> Layout:
        return Layout(self.top_bottom, self.swap)

    def refuse_idle(self, source: str, used: Mapping[str, bool]) -> None:
        """Refuse each of `FLAGS` that was given, unless `used` says that this source uses it."""
        given = (name for name in FLAGS if getattr(self, name) != getattr(Capture, name))
        if idle := [FLAGS[name] for name in given if not used.get(name)]:
            raise DiffssrError(f"{' and '.join(idle)} would change nothing for {source}. Leave that out.")

    def laid_out(self, *, top_bottom: bool, swap: bool) -> Capture:
        """These settings, joined with a layout that was stated elsewhere."""
        return replace(self, top_bottom=self.top_bottom or top_bottom, swap=self.swap or swap)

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
