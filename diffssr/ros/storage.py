"""The three kinds of bag file, each read by its index or, when a cut-off recording has none, from the start."""

from __future__ import annotations

import re
import sqlite3
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from diffssr.core.errors import DiffssrError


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
    """The libraries raise whatever their parsers meet in a damaged file, so every `Exception` of theirs counts."""

    def __init__(self, path: Path, name: Path) -> None:
        self.path, self.name = path, name  # they differ for an unpacked copy
        self.cut = self._scanned = False
        path.open("rb").close()  # so that a lack of permission is not taken for damage
        try:
            contents = self._contents()
        except Exception:
            contents, self.cut = None, True
        if contents is None:
            self._scanned, contents = True, Counter(record.topic for record in self._intact())
        self.counts: dict[Topic, int] = {topic: count for topic, count in contents.items() if count}

    def records(self, names: Collection[str]) -> Iterator[Record]:
        if not any(topic.name in names for topic in self.counts):
            return
        try:
            yield from (r for r in self._intact() if r.topic.name in names) if self._scanned else self._indexed(names)
        except Exception as error:
            raise DiffssrError(f"{self.name} is damaged ({error or 'it ends early'}). Copy it again.") from error

    def _intact(self) -> Iterator[Record]:
        try:
            yield from self._scan()
        except Exception:
            self.cut = True

    @abstractmethod
    def _contents(self) -> dict[Topic, int] | None:
        """Each topic's count, from the index. None if the file was written without one."""

    @abstractmethod
    def _indexed(self, names: Collection[str]) -> Iterator[Record]:
        """In the order of time."""

    @abstractmethod
    def _scan(self) -> Iterator[Record]:
        """In the order of the file."""


def _latched(qos: str) -> bool:
    return bool(re.search(r"durability: (1|transient_local)\b", qos))


def _ros2_name(name: str) -> str:
    return re.sub(r"^(\w+)/(\w+)$", r"\1/msg/\2", name)


class McapFile(BagFile):
    @staticmethod
    def _topic(channel: Any, schemas: dict[int, Any]) -> Topic:
        latched = _latched(channel.metadata.get("offered_qos_profiles", "")) or channel.metadata.get("latching") == "1"
        if (schema := schemas.get(channel.schema_id)) is None:
            return Topic(channel.topic, "", channel.message_encoding, latched=latched)
        definition = schema.data.decode("utf-8", "surrogateescape")  # Foxglove's can be binary
        return Topic(
            channel.topic, _ros2_name(schema.name), channel.message_encoding, schema.encoding, definition, latched
        )

    def _contents(self) -> dict[Topic, int] | None:
        from mcap.reader import SeekingReader

        with self.path.open("rb") as file:
            summary = SeekingReader(file).get_summary()
        if not (summary and summary.statistics and summary.chunk_indexes and summary.channels):
            return None
        self._topics = {key: self._topic(channel, summary.schemas) for key, channel in summary.channels.items()}
        counts: Counter[Topic] = Counter()
        for key, count in summary.statistics.channel_message_counts.items():
            counts[self._topics[key]] += count
        return counts

    def _indexed(self, names: Collection[str]) -> Iterator[Record]:
        from mcap.reader import SeekingReader

        with self.path.open("rb") as file:
            for _, channel, message in SeekingReader(file, validate_crcs=True).iter_messages(names):
                yield Record(self._topics[channel.id], message.log_time, message.data)

    def _scan(self) -> Iterator[Record]:
        from mcap.records import Channel, Message, Schema
        from mcap.stream_reader import StreamReader

        schemas, topics = {}, {}
        with self.path.open("rb") as file:
            for record in StreamReader(file, validate_crcs=True).records:
                if isinstance(record, Schema):
                    schemas[record.id] = record
                elif isinstance(record, Channel):
                    topics[record.id] = self._topic(record, schemas)
                elif isinstance(record, Message):
                    yield Record(topics[record.channel_id], record.log_time, record.data)


class SqliteFile(BagFile):
    def _connect(self) -> closing[sqlite3.Connection]:
        # A killed recorder leaves its last messages in a -wal file. Without one, nothing is written beside the bag.
        mode = "mode=ro" if Path(f"{self.path}-wal").exists() else "immutable=1"
        return closing(sqlite3.connect(f"{self.path.resolve().as_uri()}?{mode}", uri=True, check_same_thread=False))

    @staticmethod
    def _topics(database: sqlite3.Connection) -> dict[int, Topic]:
        definitions = {}
        with suppress(sqlite3.OperationalError):  # Humble stores none
            rows = database.execute("SELECT topic_type, encoding, encoded_message_definition FROM message_definitions")
            definitions = {kind: (language, text) for kind, language, text in rows if text}
        rows = database.execute("SELECT * FROM topics")
        rows.row_factory = sqlite3.Row
        return {
            row["id"]: Topic(
                row["name"],
                row["type"],
                row["serialization_format"],
                *definitions.get(row["type"], ("", "")),
                _latched(dict(row).get("offered_qos_profiles", "")),
            )
            for row in rows
        }

    def _contents(self) -> dict[Topic, int]:
        with self._connect() as database:
            topics = self._topics(database)
            return {topics[key]: n for key, n in database.execute("SELECT topic_id, count(*) FROM messages GROUP BY 1")}

    def _indexed(self, names: Collection[str]) -> Iterator[Record]:
        with self._connect() as database:
            topics = self._topics(database)
            keys = ",".join(f"{key:d}" for key, topic in topics.items() if topic.name in names)
            query = f"SELECT topic_id, timestamp, data FROM messages WHERE topic_id IN ({keys}) ORDER BY timestamp"
            yield from (Record(topics[key], time, data) for key, time, data in database.execute(query))

    def _scan(self) -> Iterator[Record]:
        with self._connect() as database:
            database.execute("PRAGMA writable_schema=ON")  # SQLite then opens a file that is shorter than it should be
            topics = self._topics(database)
            rows = database.execute("SELECT topic_id, timestamp, data FROM messages ORDER BY id")
            yield from (Record(topics[key], time, data) for key, time, data in rows)


class Ros1File(BagFile):
    @staticmethod
    def _topic(connection: Any) -> Topic:
        latched = bool(connection.ext.latching)
        return Topic(connection.topic, connection.msgtype, "ros1", "ros1msg", connection.msgdef.data, latched)

    def _contents(self) -> dict[Topic, int]:
        from rosbags.rosbag1 import Reader

        counts: Counter[Topic] = Counter()
        with Reader(self.path) as reader:
            for connection in reader.connections:
                counts[self._topic(connection)] += connection.msgcount
        return counts

    def _indexed(self, names: Collection[str]) -> Iterator[Record]:
        from rosbags.rosbag1 import Reader

        with Reader(self.path) as reader:
            for connection, time, data in reader.messages([c for c in reader.connections if c.topic in names]):
                yield Record(self._topic(connection), time, data)

    def _scan(self) -> Iterator[Record]:
        from rosbags.rosbag1.reader import Header, RecordType, decompressors, read_bytes, read_uint32

        topics = {}

        def records(file: BinaryIO, end: int) -> Iterator[Record]:
            while file.tell() < end:
                header = Header.read(file)
                kind = header.get_uint8("op")
                if kind == RecordType.CONNECTION:
                    about = {key: value.decode() for key, value in Header.read(file).items()}
                    topics[header["conn"]] = Topic(
                        header.get_string("topic"),
                        _ros2_name(about["type"]),
                        "ros1",
                        "ros1msg",
                        about["message_definition"],
                        about.get("latching") == "1",
                    )
                    continue
                size = read_uint32(file)
                if header.get("compression") == b"none":
                    continue  # its records follow as they are, and an unfinished chunk has no size
                data = read_bytes(file, size)
                if kind == RecordType.CHUNK:
                    chunk = decompressors[header.get_string("compression")](data)
                    yield from records(BytesIO(chunk), len(chunk))
                elif kind == RecordType.MSGDATA:
                    yield Record(topics[header["conn"]], header.get_time("time"), data)

        with self.path.open("rb") as file:
            file.seek(len("#ROSBAG V2.0\n"))
            yield from records(file, self.path.stat().st_size)
