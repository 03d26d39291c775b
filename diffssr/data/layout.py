"""Two views in one picture, and a picture's turns."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Pixels, StereoPair


@dataclass(frozen=True)
class Layout:
    """Side by side with the left view first, unless told otherwise."""

    top_bottom: bool = False
    swap: bool = False

    def __or__(self, stated: Layout | None) -> Layout:
        """The flags joined with what a file states. A flag that only repeats the file changes nothing."""
        return Layout(self.top_bottom or stated.top_bottom, self.swap or stated.swap) if stated else self

    @property
    def axis(self) -> int:
        return 0 if self.top_bottom else 1

    def halves(self, image: Pixels, name: str = "The picture") -> list[Pixels]:
        if image.shape[self.axis] % 2:
            raise DiffssrError(
                f"{name} is {image.shape[1]}x{image.shape[0]}, which does not split into two equal views "
                f"{'one above the other' if self.top_bottom else 'side by side'}. Check that it holds both."
            )
        return np.split(image, 2, self.axis)

    def order(self, first: Pixels, second: Pixels) -> StereoPair:
        return StereoPair(second, first) if self.swap else StereoPair(first, second)

    def split(self, image: Pixels) -> StereoPair:
        return self.order(*self.halves(image))

    def join(self, pair: StereoPair) -> Pixels:
        """Always with the left view first."""
        return np.concatenate([pair.left, pair.right], self.axis)


def flipped(image: Pixels, method: int) -> Pixels:
    """As nvvidconv's flip-method: 1 to 3 turn anticlockwise, 4 and 6 mirror, and 5 and 7 mirror on a diagonal."""
    if method < 4:
        return np.rot90(image, method)
    return {4: image[:, ::-1], 5: np.rot90(image, 2).swapaxes(0, 1), 6: image[::-1], 7: image.swapaxes(0, 1)}[method]
