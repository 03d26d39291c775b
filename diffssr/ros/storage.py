"""What the kinds of bag file share: topics, records, and the limit on what is unpacked into memory."""

from __future__ import annotations

import bz2
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

from diffssr.core.errors import DiffssrError

MAX_BYTES = 400 * 10**6  # of one message or chunk: room for the largest picture that is read


class TooLargeError(DiffssrError):
    """A size limit is passed. This ends a run, whereas damage is skipped."""


class Topic(NamedTuple):
    name: str
    type: str  # as ROS 2 spells it: sensor_msgs/msg/Image
    encoding: str = "cdr"  # of its messages: cdr, or ros1
    language: str = ""  # of the definition: ros2msg, ros2idl or ros1msg. Empty where the bag has none
    definition: str = ""
    latched: bool = False  # late subscribers get its last message, as they must of /tf_static


class Record(NamedTuple):
    topic: Topic
    time: int  # when it was recorded, in nanoseconds
    data: bytes


class BagFile(ABC):
    """One file of a recording. Damage is skipped, and noted in `holes` as the reading comes to it.

    Args:
        path: The file to read.
        name: The file as the user knows it. It differs from `path` for an unpacked copy.
    """

    def __init__(self, path: Path, name: Path) -> None:
        self.path, self.name = path, name
        self.counts: Counter[Topic] = Counter()
        self.indexed = True  # whether `counts` includes the messages that damage has taken
        self.cut = False  # whether the file ends before the recorder closed it
        self.holes: set[int] = set()  # for each damaged place, the time of the last message before it
        path.open("rb").close()  # so that a lack of permission is not taken for damage

    @abstractmethod
    def records(self, names: Collection[str]) -> Iterator[Record]:
        """The intact messages of these topics, in the order of their recording."""

    def check_size(self, size: int) -> None:
        if size > MAX_BYTES:
            raise TooLargeError(
                f"{self.name} holds a message or a chunk of over {MAX_BYTES // 10**6} MB, the limit for a bag. "
                "Record smaller pictures, or filter that topic out."
            )

    def unpacked(self, data: bytes, compression: str, size: int) -> bytes:
        """At most `size` bytes are unpacked, whatever the data would come to. Damage raises the library's error."""
        import lz4.frame  # type: ignore[import-untyped]
        import zstandard

        self.check_size(size)
        readers: dict[str, Any] = {"zstd": zstandard.open, "lz4": lz4.frame.open, "bz2": bz2.open}
        with readers[compression](BytesIO(data), "rb") as stream:
            return stream.read(size)

    def unpacked_message(self, data: bytes) -> bytes:
        """For `ros2 bag record --compression-mode message`, whose frames need not state their size."""
        import zstandard

        size = zstandard.frame_content_size(data)
        if size < 0:
            size = 0
            for piece in zstandard.ZstdDecompressor().read_to_iter(data):
                size += len(piece)
                self.check_size(size)
        return self.unpacked(data, "zstd", size)


def is_latched(qos: str) -> bool:
    return bool(re.search(r"durability: (1|transient_local)\b", qos))


def ros2_type(name: str) -> str:
    return re.sub(r"^(\w+)/(\w+)$", r"\1/msg/\2", name)
