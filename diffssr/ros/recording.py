"""A whole recording: its files in order, unpacked, with every message as ROS 2 serialises it."""

from __future__ import annotations

import logging
import shutil
import tempfile
import weakref
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike, cache_folder
from diffssr.ros import serialising, storage
from diffssr.ros.chunked import McapFile, Ros1File
from diffssr.ros.database import SqliteFile
from diffssr.ros.parts import METADATA, NAME, parts_of, stated_counts
from diffssr.ros.storage import BagFile, Record, TooLargeError, Topic

log = logging.getLogger(__name__)

KINDS: dict[str, type[BagFile]] = {"mcap": McapFile, "db3": SqliteFile, "bag": Ros1File}
ZSTD = b"\x28\xb5\x2f\xfd"  # no serialised message starts like this
MAX_RATIO = 1000  # of a large file's size to its packed size. Cameras' pictures come nowhere near it
PIECE = 1 << 17  # bytes unpacked at a time: one block of zstd


def _scratch_folder(owner: object) -> str:
    """It goes with its owner. A killed process cannot remove its own, so the next one does."""
    parent = cache_folder("bags")  # /tmp can be memory
    with FileLock(parent.with_suffix(".lock")):
        for other in parent.glob("tmp*"):
            with suppress(Timeout, OSError), FileLock(other / "lock", timeout=0):
                shutil.rmtree(other)
        folder = tempfile.mkdtemp(dir=parent)
        held = ExitStack()
        held.callback(shutil.rmtree, folder, ignore_errors=True)
        held.enter_context(FileLock(Path(folder, "lock"), thread_local=False))
    weakref.finalize(owner, held.close)
    return folder


class BagRecording:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        if not self.path.exists():
            raise DiffssrError(f"{path} does not exist. Give an .mcap, a .db3, a .bag or a rosbag2 folder.")
        self.files = parts_of(self.path)
        self._parts = [self._open(file) for file in self.files]
        self._holes: set[int] = set()
        self.topics: dict[str, Topic] = {}
        self.counts: Counter[str] = Counter()
        for part in self._parts:
            for topic, count in (+part.counts).items():
                self.topics.setdefault(topic.name, topic)
                self.counts[topic.name] += count
        if not self.topics:
            raise DiffssrError(f"{path} holds no message: it is empty, damaged or not a bag. Copy it again.")
        self.indexed = all(part.indexed for part in self._parts)
        self.cut = [part.name for part in self._parts if part.cut]
        if (self.cut or not self.indexed) and (stated := Counter(stated_counts(self.path))) >= self.counts:
            # The recorder closed it, so a file that ends early was damaged later.
            self.counts, self.indexed, self.cut = stated, True, []
        # The recorder writes its metadata last, and a killed one leaves no other sign in a .db3.
        if self.path.is_dir() and isinstance(self._parts[-1], SqliteFile) and not (self.path / METADATA).exists():
            self.cut = self.cut or [self.path]
        for name in self.cut:
            log.warning("%s was cut off before the recorder closed it. What it holds is used.", name)

    def _open(self, file: Path) -> BagFile:
        match = NAME.fullmatch(file.name)
        assert match
        packed = (match["more"] or "").lower() == ".zstd"
        return KINDS[match["kind"].lower()](self._unpacked(file) if packed else file, file)

    def _unpacked(self, file: Path) -> Path:
        """A damaged file is unpacked as far as it goes, and then reads as a cut-off one."""
        import zstandard

        folder = _scratch_folder(self)
        limit = max(storage.MAX_BYTES, MAX_RATIO * file.stat().st_size)
        with zstandard.ZstdDecompressor().stream_reader(file.open("rb"), read_across_frames=True) as packed:
            try:
                with Path(folder, "unpacked").open("wb") as plain, suppress(zstandard.ZstdError):
                    while piece := packed.read1(PIECE):
                        if plain.tell() + len(piece) > limit:
                            raise TooLargeError(
                                f"{file} unpacks to over {MAX_RATIO} times its size, and to over "
                                f"{storage.MAX_BYTES // 10**6} MB, the limit for a bag. "
                                "If that is right, unpack it yourself with `zstd -d`."
                            )
                        plain.write(piece)
            except OSError as error:
                raise DiffssrError(
                    f"Cannot unpack {file} into {folder}: {error.strerror}. Set DIFFSSR_CACHE to a folder with room."
                ) from error
        return Path(folder, "unpacked")

    @property
    def holes(self) -> list[int]:
        """The times of recording at which reading has met damage so far."""
        return sorted(self._holes.union(*(part.holes for part in self._parts)))

    def note_damage(self, time: int) -> None:
        self._holes.add(time)

    def records(self, names: Collection[str]) -> Iterator[Record]:
        """The intact messages. Each iterator reads for itself, so one topic need not wait in memory for another."""
        for part in self._parts:
            if not any(topic.name in names for topic in part.counts):
                continue
            time = 0
            for topic, time, data in part.records(names):
                try:
                    plain = part.unpacked_message(data) if topic.encoding == "cdr" and data[:4] == ZSTD else data
                    record = serialising.as_ros2(Record(topic, time, plain))
                except TooLargeError:
                    raise
                except Exception:  # parsers raise whatever they meet in a damaged message
                    self.note_damage(time)
                    continue
                yield record
            if part.cut and not self.cut:
                self.note_damage(time)
