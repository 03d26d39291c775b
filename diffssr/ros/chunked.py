"""MCAP and ROS 1 files: chains of records, some of which are chunks that hold more records.

The libraries' readers stop at the first damage, or pass over it in silence, and they unpack chunks of any size.
So the chain is followed here, and picked up again after a break.
"""

from __future__ import annotations

import heapq
import re
import struct
import zlib
from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator
from io import BytesIO
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, NamedTuple

from diffssr.ros.storage import BagFile, Record, TooLargeError, Topic, is_latched, ros2_type

BLOCK, OVERLAP = 1 << 20, 64  # bytes searched at a time for the next record, and shared between two searches
LINKS = 3  # records in a row that must look right before the chain counts as found again


class Head(NamedTuple):
    """The framing of one record."""

    kind: int
    start: int  # of its content
    end: int
    fields: Any = None  # a ROS 1 record's header


class Chunk(NamedTuple):
    """An entry of a file's index."""

    time: int  # of its first message
    start: int
    end: int
    topics: frozenset[str]


class Contents(NamedTuple):
    data: bytes
    checksum_holds: bool | None  # None where the chunk has no checksum


class ChunkedFile(BagFile):
    FIRST: ClassVar[int]  # the offset of the first record
    CHUNK: ClassVar[int]  # the kind of record that holds others
    PARSED: ClassVar[Collection[int]]  # the other kinds that matter: messages, and what defines their topics
    LANDMARK: ClassVar[re.Pattern[bytes]]  # what stands near the start of any such record
    LANDMARK_OFFSET: ClassVar[int]

    def __init__(self, path: Path, name: Path) -> None:
        super().__init__(path, name)
        self._topics: dict[int, Topic] = {}
        self._size = path.stat().st_size
        with path.open("rb") as file:
            try:
                self._chunks = sorted(self._index(file))
            except Exception:  # parsers raise whatever they meet in a damaged file
                self._chunks, self.cut = [], True
            if not self._chunks:
                self.indexed = False
                self.counts = Counter(record.topic for record in self._between(file, self.FIRST, self._size, 0))

    @abstractmethod
    def _index(self, file: BinaryIO) -> list[Chunk]:
        """Also fills `counts`. Empty for a file that was closed without an index."""

    @abstractmethod
    def _head(self, file: BinaryIO, at: int) -> Head | None:
        """None if no record starts there."""

    @abstractmethod
    def _contents(self, head: Head, file: BinaryIO) -> Contents:
        """Of a chunk."""

    @abstractmethod
    def _message(self, head: Head, file: BinaryIO) -> Record | None:
        """None for a record that defines a topic, which is noted."""

    def records(self, names: Collection[str]) -> Iterator[Record]:
        with self.path.open("rb") as file:
            if not self.indexed:
                yield from (r for r in self._between(file, self.FIRST, self._size, 0) if r.topic.name in names)
                return
            # Chunks may overlap in time, so a message waits until no unread chunk can hold an earlier one.
            waiting: list[tuple[int, int, Record]] = []
            order = count()
            for chunk in (chunk for chunk in self._chunks if not chunk.topics.isdisjoint(names)):
                while waiting and waiting[0][0] <= chunk.time:
                    yield heapq.heappop(waiting)[2]
                for record in self._between(file, chunk.start, chunk.end, chunk.time):
                    if record.topic.name in names:
                        heapq.heappush(waiting, (record.time, next(order), record))
            yield from (record for *_, record in sorted(waiting))

    def _between(self, file: BinaryIO, start: int, end: int, time: int) -> Iterator[Record]:
        """The intact messages in a range of the file. Notes the holes, but not a cut-off end."""
        broken = False
        for record in self._walk(file, start, end, self._size):
            if record:
                if broken:
                    self.holes.add(time)
                time = record.time
                yield record
            broken = record is None
        if broken and not self.cut:
            self.holes.add(time)

    def _walk(self, file: BinaryIO, at: int, end: int, size: int) -> Iterator[Record | None]:
        """The messages from `at` to `end`, with None for each break. `size` is that of the whole of `file`."""
        while at < end:
            head = self._head(file, at)
            if head is None:
                yield None
                at = self._next_start(file, at + 1, end, size)
                continue
            # Damage that begins inside a record shows only in that no record follows it.
            whole = head.end == size or (head.end < size and self._head(file, head.end) is not None)
            if head.kind == self.CHUNK and not isinstance(file, BytesIO):  # chunks do not nest
                yield from self._chunk(head, file, whole=whole)
            elif not whole:
                yield None
                at = self._next_start(file, at + 1, end, size)
                continue
            elif head.kind in self.PARSED:
                yield from self._parsed(head, file)
            at = head.end

    def _parsed(self, head: Head, file: BinaryIO) -> Iterator[Record | None]:
        self.check_size(head.end - head.start)
        file.seek(head.start)
        try:
            record = self._message(head, file)
        except Exception:
            yield None
        else:
            yield from filter(None, [record])

    def _chunk(self, head: Head, file: BinaryIO, *, whole: bool) -> Iterator[Record | None]:
        try:
            self.check_size(min(head.end, self._size) - head.start)
            file.seek(head.start)
            data, checksum_holds = self._contents(head, file)
        except Exception as error:
            if whole and isinstance(error, TooLargeError):
                raise
            yield None
            return
        found = list(self._walk(BytesIO(data), 0, len(data), len(data)))
        if not (whole or checksum_holds):
            found[-1:] = [None]
        # A failed checksum that no break explains could be about any of the messages.
        yield from [None] if checksum_holds is False and None not in found else found

    def _next_start(self, file: BinaryIO, at: int, end: int, size: int) -> int:
        for offset in range(at, end, BLOCK):
            file.seek(offset)
            for match in self.LANDMARK.finditer(file.read(min(BLOCK + OVERLAP, end - offset))):
                start = offset + match.start() - self.LANDMARK_OFFSET
                if start >= at and self._chained(file, start, size):
                    return start
        return end

    def _chained(self, file: BinaryIO, at: int, size: int) -> bool:
        for link in range(LINKS):
            if at >= size:
                return at == size or link > 1
            if (head := self._head(file, at)) is None:
                return False
            at = head.end
        return True


class McapFile(ChunkedFile):
    FOOTER, SCHEMA, CHANNEL, MESSAGE, CHUNK = 2, 3, 4, 5, 6
    MAGIC = b"\x89MCAP0\r\n"
    FIRST, PARSED = len(MAGIC), (SCHEMA, CHANNEL, MESSAGE)
    LANDMARK, LANDMARK_OFFSET = re.compile(rb"[\x03-\x06](?=.{4}\0{4})", re.DOTALL), 0

    def __init__(self, path: Path, name: Path) -> None:
        self._schemas: dict[int, Any] = {}
        super().__init__(path, name)

    def _index(self, file: BinaryIO) -> list[Chunk]:
        from mcap.reader import SeekingReader

        summary = SeekingReader(file, record_size_limit=BLOCK * 64).get_summary()
        if not (summary and summary.channels and summary.statistics):
            return []
        self._schemas |= summary.schemas
        for channel in summary.channels.values():
            self._define(channel)
        counts = summary.statistics.channel_message_counts
        if not counts or len(summary.chunk_indexes) != summary.statistics.chunk_count:
            return []
        for key, number in counts.items():
            self.counts[self._topics[key]] += number
        return [
            Chunk(
                entry.message_start_time,
                entry.chunk_start_offset,
                min(entry.chunk_start_offset + entry.chunk_length, self._size),
                frozenset(self._topics[key].name for key in entry.message_index_offsets or self._topics),
            )
            for entry in summary.chunk_indexes
        ]

    def _define(self, channel: Any) -> None:
        about = channel.metadata
        latched = is_latched(about.get("offered_qos_profiles", "")) or about.get("latching") == "1"
        topic = Topic(channel.topic, "", channel.message_encoding, latched=latched)
        if schema := self._schemas.get(channel.schema_id):
            definition = schema.data.decode("utf-8", "surrogateescape")  # Foxglove's can be binary
            topic = topic._replace(type=ros2_type(schema.name), language=schema.encoding, definition=definition)
        self._topics.setdefault(channel.id, topic)

    def _head(self, file: BinaryIO, at: int) -> Head | None:
        file.seek(at)
        kind, length = struct.unpack("<BQ", file.read(9).ljust(9, b"\0"))
        if not (0 < kind < 0x10 or kind >= 0x80) or not 0 < length < 1 << 36:
            return None
        return Head(kind, at + 9, at + 9 + length + len(self.MAGIC) * (kind == self.FOOTER))

    def _contents(self, head: Head, file: BinaryIO) -> Contents:
        size, checksum, letters = struct.unpack("<16xQII", file.read(32))
        compression = file.read(min(letters, 8)).decode()
        file.seek(8, 1)
        data = file.read(max(head.end - file.tell(), 0))
        if compression:
            data = self.unpacked(data, compression, size)
        return Contents(data, zlib.crc32(data) == checksum if checksum else None)

    def _message(self, head: Head, file: BinaryIO) -> Record | None:
        from mcap.data_stream import ReadDataStream
        from mcap.records import Channel, Schema

        if head.kind == self.MESSAGE:
            channel, time = struct.unpack("<H4xQ8x", file.read(22))
            return Record(self._topics[channel], time, file.read(max(head.end - file.tell(), 0)))
        stream = ReadDataStream(BytesIO(file.read(head.end - head.start)))
        if head.kind == self.CHANNEL:
            self._define(Channel.read(stream))
        else:
            schema = Schema.read(stream)
            self._schemas.setdefault(schema.id, schema)
        return None


class Ros1File(ChunkedFile):
    MESSAGE, CHUNK, CONNECTION = 2, 5, 7
    FIRST, PARSED = len("#ROSBAG V2.0\n"), (MESSAGE, CONNECTION)
    # The first field of a header, which follows the header's length.
    LANDMARK, LANDMARK_OFFSET = re.compile(rb"[\x04-\xff]\0\0\0(?:op|conn|compression|size|time|topic)="), 4
    LONGEST_HEADER = 1 << 16

    def _index(self, file: BinaryIO) -> list[Chunk]:
        first = self._head(file, self.FIRST)
        assert first
        index = at = first.fields.get_uint64("index_pos")
        entries = []
        for _ in range(first.fields.get_uint32("conn_count") + first.fields.get_uint32("chunk_count")):
            head = self._head(file, at)
            assert head and head.end <= self._size
            at = head.end
            if head.kind == self.CONNECTION:
                self._message(head, file)
                continue
            counts = dict(struct.iter_unpack("<II", file.read(head.end - head.start)))
            for key, number in counts.items():
                self.counts[self._topics[key]] += number
            names = frozenset(self._topics[key].name for key in counts)
            entries.append((head.fields.get_uint64("chunk_pos"), head.fields.get_time("start_time"), names))
        assert index  # which is 0 until the recorder closes the file
        entries.sort()
        ends = [start for start, *_ in entries[1:]] + [index]
        return [Chunk(time, start, end, names) for (start, time, names), end in zip(entries, ends, strict=False)]

    def _head(self, file: BinaryIO, at: int) -> Head | None:
        from rosbags.rosbag1.reader import Header, ReaderError, read_uint32

        try:
            file.seek(at)
            if read_uint32(file) > self.LONGEST_HEADER:
                return None
            file.seek(at)
            fields = Header.read(file)
            length = read_uint32(file)
            return Head(fields.get_uint8("op"), file.tell(), file.tell() + length, fields)
        except (ReaderError, UnicodeDecodeError):
            return None

    def _contents(self, head: Head, file: BinaryIO) -> Contents:
        data = file.read(head.end - head.start)
        if (compression := head.fields.get_string("compression")) != "none":
            data = self.unpacked(data, compression, head.fields.get_uint32("size"))
        return Contents(data, None)

    def _message(self, head: Head, file: BinaryIO) -> Record | None:
        from rosbags.rosbag1.reader import Header, normalize

        key, data = head.fields.get_uint32("conn"), file.read(head.end - head.start)
        if head.kind == self.MESSAGE:
            return Record(self._topics[key], head.fields.get_time("time"), data)
        about = Header.read(BytesIO(struct.pack("<I", len(data)) + data))
        name, kind = normalize(head.fields.get_string("topic")), ros2_type(about.get_string("type"))
        definition = about["message_definition"].decode(errors="replace")
        self._topics.setdefault(key, Topic(name, kind, "ros1", "ros1msg", definition, about.get("latching") == b"1"))
        return None
