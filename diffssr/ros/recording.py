"""A whole recording: its files in order, unpacked, with every message as ROS 2 serialises it."""

from __future__ import annotations

import logging
import os
import re
import shutil
import tempfile
import weakref
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike, cache_folder
from diffssr.ros import serialising
from diffssr.ros.storage import BagFile, McapFile, Record, Ros1File, SqliteFile, Topic

log = logging.getLogger(__name__)

KINDS: dict[str, type[BagFile]] = {"mcap": McapFile, "db3": SqliteFile, "bag": Ros1File}
# `ros2 bag record` numbers its files, and may compress them. ROS 1 calls the one that it is writing active.
NAME = re.compile(r"(?P<stem>.*?(?:_(?P<part>\d+))?)\.(?P<kind>mcap|db3|bag)(?P<more>\.zstd|\.active)?", re.IGNORECASE)
ZSTD = b"\x28\xb5\x2f\xfd"


def bag_files(path: PathLike) -> list[Path]:
    """A bag file itself, or the parts in a bag's folder. Empty for anything else."""
    path = Path(path)
    if not os.path.isdir(path):
        return [path] if NAME.fullmatch(path.name) else []
    found = [match for file in sorted(path.glob("[!.]*"), reverse=True) if (match := NAME.fullmatch(file.name))]
    numbered = [match for match in found if match["part"]]
    parts = {match["stem"]: match for match in numbered or found if numbered or (path / "metadata.yaml").exists()}
    # Of a file and its compressed copy, which `ros2 bag play` leaves side by side, the plain one came last.
    return [path / match[0] for match in sorted(parts.values(), key=lambda match: int(match["part"] or 0))]


class BagRecording:
    def __init__(self, path: PathLike) -> None:
        self.path, self.files = Path(path), bag_files(path)
        if not self.path.exists():
            raise DiffssrError(f"{path} does not exist. Give an .mcap, a .db3, a .bag or a rosbag2 folder.")
        self._parts = [self._open(file) for file in self.files]
        self.topics: dict[str, Topic] = {}
        self.counts: Counter[str] = Counter()
        for part in self._parts:
            for topic, count in part.counts.items():
                self.topics.setdefault(topic.name, topic)
                self.counts[topic.name] += count
        if not self.topics:
            raise DiffssrError(f"{path} holds no message: it is empty, damaged or not a bag. Copy it again.")
        cut = [part.name for part in self._parts if part.cut]
        # The recorder writes this file last, and it is the only sign that a .db3 gives.
        if (
            self.path.is_dir()
            and isinstance(self._parts[-1], SqliteFile)
            and not (self.path / "metadata.yaml").exists()
        ):
            cut = cut or [self.path]
        for name in cut:
            log.warning("%s was cut off before the recorder closed it. What it holds is used.", name)

    def _open(self, file: Path) -> BagFile:
        match = NAME.fullmatch(file.name)
        assert match
        packed = (match["more"] or "").lower() == ".zstd"
        return KINDS[match["kind"].lower()](self._unpacked(file) if packed else file, file)

    def _unpacked(self, file: Path) -> Path:
        import zstandard

        folder = tempfile.mkdtemp(dir=cache_folder("bags"))  # /tmp can be memory
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        with file.open("rb") as packed:
            try:
                with Path(folder, "unpacked").open("wb") as plain:
                    zstandard.ZstdDecompressor().copy_stream(packed, plain)
            except zstandard.ZstdError as error:
                raise DiffssrError(f"{file} is damaged ({error}). Copy it again.") from error
            except OSError as error:
                raise DiffssrError(
                    f"Cannot unpack {file} into {folder}: {error.strerror}. Set DIFFSSR_CACHE to a folder with room."
                ) from error
        return Path(folder, "unpacked")

    def records(self, names: Collection[str]) -> Iterator[Record]:
        """Each iterator reads the files for itself, so one topic need not wait in memory for another."""
        import zstandard

        for part in self._parts:
            for topic, time, data in part.records(names):
                try:
                    # --compression-mode message. No serialised message starts like this.
                    plain = zstandard.decompress(data) if topic.encoding == "cdr" and data[:4] == ZSTD else data
                    record = serialising.as_ros2(Record(topic, time, plain))
                except Exception as error:
                    raise DiffssrError(f"{part.name} has a damaged message on {topic.name} ({error}).") from error
                yield record

    def first(self, names: Collection[str]) -> dict[str, Record]:
        """Each topic's first message."""
        found: dict[str, Record] = {}
        for record in self.records(names):
            found.setdefault(record.topic.name, record)
            if len(found) == len(set(names)):
                return found
        raise DiffssrError(f"{self.path} is damaged: it lacks messages that its index lists. Copy it again.")
