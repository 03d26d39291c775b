"""The one interface to every backend."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import Protocol, TypeVar

from diffssr.core.pair import Size, StereoPair

Self = TypeVar("Self", bound="Runner")


class Runner(Protocol):
    """Upscales stereo pairs. Use it in a `with` block, or call `close`."""

    scale: int
    size: Size | None  # the only input size that it takes, or None when any size serves
    backend: str

    @abstractmethod
    def __call__(self, pair: StereoPair) -> StereoPair:
        """The pair at `scale` times its size. The caller owns the result."""

    def start(self, pair: StereoPair) -> Callable[[], StereoPair]:
        """Begin on a pair, and give the call that waits for its result. A GPU may have two pairs under way."""
        result = self(pair)
        return lambda: result

    def close(self) -> None:
        """Free the backend's memory."""
        return

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def started(runner: Runner, pair: StereoPair) -> Callable[[], StereoPair]:
    """`runner.start(pair)`. It is optional in a user's own class, which need not derive from Runner."""
    return getattr(type(runner), "start", Runner.start)(runner, pair)
