"""The options that say how a network of the user's own is called."""

from __future__ import annotations

from typing import Annotated, Any

from diffssr.cli.options import option
from diffssr.core.errors import DiffssrError
from diffssr.formats.artifacts import CallLayout, Foreign

PANEL = "Your own network"

NetLayout = Annotated[
    CallLayout | None,
    option(
        "NAME",
        "How it takes the views: pair (left, right), channels (1x6xHxW), batch (2x3xHxW) or single (1x3xHxW). "
        "By default a trial call finds it.",
        PANEL,
    ),
]
NetScale = Annotated[int | None, option("N", "Its scale. By default a trial call finds it.", PANEL)]
NetMultiple = Annotated[int | None, option("N", "Pad height and width to a multiple of this.", PANEL)]
NetRange = Annotated[int | None, option("1|255", "Its value for white. By default 1.", PANEL)]


def wrapped(model: Any, layout: CallLayout | None, scale: int | None, multiple: int | None, white: int | None) -> Any:
    """The model argument, as a `Foreign` if any of the four options was given."""
    options: dict[str, Any] = {"layout": layout, "scale": scale, "multiple": multiple, "range": white}
    if not (given := {name: value for name, value in options.items() if value is not None}):
        return model
    if model is None:
        raise DiffssrError(f"--net-{next(iter(given))} describes a network, and none is named. Leave it out.")
    return Foreign(model, **given)
