"""The node's parameters that change while it runs."""

from __future__ import annotations

import logging
import math
import threading
from typing import Any

from diffssr.core.errors import DiffssrError
from diffssr.live.stream import Stream
from diffssr.rig.framing import Roi

log = logging.getLogger(__name__)

CHANGING = ("roi", "denoise", "model")  # a client sets the first two, and the node the last


class Steering:
    """Passes `roi` and `denoise` on to the running stream, and keeps them for the next one.

    Args:
        options: The arguments of `open_stream` that the node was started with.
    """

    def __init__(self, options: dict[str, Any]) -> None:
        self._roi = None if options.get("roi") is None else Roi.of(options["roi"])
        self._wanted: dict[str, Any] = {}
        self._stream: Stream | None = None
        self._lock = threading.Lock()

    def change(self, parameters: dict[str, Any]) -> None:
        """Raises an error, and changes nothing, if one of them cannot be set."""
        if "model" in parameters:
            raise DiffssrError("The model is chosen when the node starts. Restart it with another.")
        wanted: dict[str, Any] = {}
        if "roi" in parameters:
            wanted["roi"] = self._region(parameters["roi"])
        if "denoise" in parameters:
            wanted["denoise"] = _level(parameters["denoise"])
        with self._lock:
            if self._stream:
                self._stream.steer(**wanted)
            self._wanted |= wanted

    def follow(self, stream: Stream | None) -> None:
        """Give a stream that has just opened what was set before."""
        with self._lock:
            self._stream = stream
            if stream is None:
                return
            for name, value in self._wanted.items():
                try:
                    stream.steer(**{name: value})
                except DiffssrError as error:
                    log.warning("The parameter %s is not applied. %s", name, error)

    def _region(self, value: Any) -> Roi:
        roi = Roi.of(value)
        if self._stream:  # which checks it, and knows the views' size too
            return roi
        if self._roi is None:
            raise DiffssrError("The node was started with no roi. Restart it with one, which can then be moved.")
        if roi[2:] != self._roi[2:]:
            raise DiffssrError(f"The roi can move, but its size stays {self._roi.width}x{self._roi.height}.")
        return roi


def _level(value: Any) -> float | None:
    if value in ("", "auto"):
        return None
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not math.isfinite(value) or value < 0:
        raise DiffssrError(f"{value!r} is not a noise level. Give a sigma in levels, such as 4.0, or auto.")
    return float(value)
