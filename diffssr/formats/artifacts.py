"""What a model argument can be, and how a network of the user's own is called."""

from __future__ import annotations

import os
import re
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias, get_args

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike, existing_file
from diffssr.formats import shipped
from diffssr.formats.graph import MAX_SCALE, METADATA_KEY, read_graph_spec

if TYPE_CHECKING:
    from torch import nn

# In the order in which they are tried: a network that can use both views gets both.
CallLayout = Literal["pair", "channels", "batch", "single", "luma", "luma-pair", "luma-channels"]
MAX_MULTIPLE = 512


@dataclass(frozen=True)
class Foreign:
    """A network of your own, and how to call it. It serves wherever a model does.

    Trial calls find whatever is left out.

    Args:
        model: An `nn.Module`, which is copied and never changed; `FILE.py:NAME`, where NAME is a function that
            returns one with its weights loaded; or an `.onnx` file that diffssr did not export.
        layout: How it takes the views: `pair` is (left, right), each [1, 3, H, W]; `channels` is [1, 6, H, W];
            `batch` is [2, 3, H, W]; `single` is [1, 3, H, W], once for each view; `luma`, `luma-pair` and
            `luma-channels` are `single`, `pair` and `channels` with one channel a view.
        scale: Give it if the network leaves its own padding on the output.
        multiple: Height and width are padded to a multiple of this, and the output is cropped.
        range: The value of white in its input and output: 1 or 255.
    """

    model: PathLike | nn.Module
    _: KW_ONLY
    layout: CallLayout | None = None
    scale: int | None = None
    multiple: int | None = None
    range: int | None = None

    def __post_init__(self) -> None:
        for flag, value, allowed, wording in (
            ("layout", self.layout, (None, *get_args(CallLayout)), f"one of {', '.join(get_args(CallLayout))}"),
            ("scale", self.scale, (None, *range(1, MAX_SCALE + 1)), f"a whole number from 1 to {MAX_SCALE}"),
            (
                "multiple",
                self.multiple,
                (None, *range(1, MAX_MULTIPLE + 1)),
                f"a whole number from 1 to {MAX_MULTIPLE}",
            ),
            ("range", self.range, (None, 1, 255), "1 or 255"),
        ):
            if value not in allowed:
                raise DiffssrError(f"--net-{flag} cannot be {value}. Give {wording}.")
        if isinstance(self.model, Foreign) or not is_foreign(self.model):
            refuse_unknown(self.model)  # a mistyped path has a better message
            raise DiffssrError(
                f"diffssr knows how to call {self.model}. Leave out --net-layout and its like, "
                "which are for FILE.py:NAME and for an .onnx from elsewhere."
            )

    def __str__(self) -> str:
        return name_of(self.model)


# A name or a path. Where PyTorch is installed, an `nn.Module` serves too.
Model: TypeAlias = "PathLike | nn.Module | Foreign"


ENGINE_SUFFIXES = (".engine", ".plan", ".trt")


def refuse_unknown(model: Model) -> None:
    """Anything but a shipped name, a preset or a path that exists."""
    name, names = name_of(model), [*shipped.checkpoints(), *shipped.BICUBIC]
    if model not in names and not Path(name).exists() and not re.fullmatch(r"paper-x[24]", name):
        raise DiffssrError(
            f"{name} is neither a file nor a shipped model. Check the path, or give one of {', '.join(names)}."
        )


def is_foreign(model: Model) -> bool:
    """Whether it is a network whose architecture diffssr does not know. Nothing is imported to find out."""
    if not isinstance(model, (str, os.PathLike)):
        return True
    path = Path(model)
    return factory_of(model) is not None or (path.suffix.lower() == ".onnx" and path.is_file() and _is_others(path))


def factory_of(model: PathLike) -> tuple[Path, str] | None:
    """The two parts of FILE.py:NAME."""
    if not (match := re.fullmatch(r"(.+\.py)(?::([^/\\:]*))?", os.fspath(model))):
        return None
    path = existing_file(match[1], "a Python file")
    if not (match[2] or "").isidentifier():
        raise DiffssrError(f"{model} names no function. Give {path}:NAME, where NAME() returns your network.")
    return path, match[2]


def name_of(model: Model) -> str:
    """For messages. A module's own text would list every layer."""
    return str(model) if isinstance(model, (str, os.PathLike, Foreign)) else type(model).__name__


def path_of(model: Model) -> Path | None:
    """The file or folder that a model argument may name, so that no output replaces it."""
    source = model.model if isinstance(model, Foreign) else model
    if not isinstance(source, (str, os.PathLike)):
        return None
    return factory[0] if (factory := factory_of(source)) else Path(source)


def _is_others(graph: Path) -> bool:
    """A whole ONNX file without our record. A damaged one counts as ours, whose reader says what is wrong."""
    try:
        read_graph_spec(graph)
    except DiffssrError:
        import onnx
        from google.protobuf.message import DecodeError

        try:
            model = onnx.load(graph, "protobuf", load_external_data=False)
        except DecodeError:
            return False
        return bool(model.graph.node and model.opset_import) and all(
            p.key != METADATA_KEY for p in model.metadata_props
        )
    return False
