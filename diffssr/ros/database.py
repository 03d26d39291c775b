"""rosbag2's SQLite files. Each message is fetched by itself, so that a damaged page costs only what it holds."""

from __future__ import annotations

import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from diffssr.ros.database_pages import MessagePages
from diffssr.ros.storage import BagFile, Record, Topic, is_latched

LISTING = "SELECT id, topic_id, timestamp, length(data) FROM messages"
ROW = np.dtype([("id", "i8"), ("topic", "i4"), ("time", "i8"), ("size", "u4")])
LOST = -1  # in place of the topic of a row that cannot be read


class SqliteFile(BagFile):
    def __init__(self, path: Path, name: Path) -> None:
        super().__init__(path, name)
        self._topics: dict[int, Topic] = {}
        self._pages: MessagePages | None = None  # once SQLite has failed
        rows = np.empty(0, ROW)
        with suppress(sqlite3.DatabaseError), self._connect() as database:
            self._topics = _topics(database)
            try:
                rows = np.fromiter(database.execute(LISTING), ROW)
            except (sqlite3.DatabaseError, TypeError):  # the latter for a zeroed row, which reads as NULLs
                self.indexed = False
                rows = np.fromiter(self._salvaged(database), ROW)
        self._rows = rows[np.argsort(rows["time"], kind="stable")]
        for key, topic in self._topics.items():
            self.counts[topic] += int(np.count_nonzero(rows["topic"] == key))

    def _connect(self) -> closing[sqlite3.Connection]:
        # A killed recorder leaves its last messages in a -wal file. Without one, nothing is written beside the bag.
        mode = "mode=ro" if Path(f"{self.path}-wal").exists() else "immutable=1"
        database = sqlite3.connect(f"{self.path.resolve().as_uri()}?{mode}", uri=True, check_same_thread=False)
        database.execute("PRAGMA writable_schema=ON")  # SQLite then opens a file that is shorter than it should be
        return closing(database)

    def _salvaged(self, database: sqlite3.Connection) -> Iterator[tuple[int, ...]]:
        """Every row that can be read, and one `LOST` row for each stretch that cannot."""
        self._pages = MessagePages(self.path)
        self.cut, last, time = self._pages.is_cut, 0, 0
        for key, cell in self._pages.cells.items():
            if key > last + 1:
                yield key - 1, LOST, time, 0
            if cell.topic in self._topics:
                yield key, cell.topic, cell.time, cell.size
                last, time = key, cell.time
        try:
            yield from database.execute(f"{LISTING} WHERE id > {last} AND data NOT NULL").fetchall()  # of a -wal file
        except sqlite3.DatabaseError:
            if not self.cut:
                yield last + 1, LOST, time, 0

    def records(self, names: Collection[str]) -> Iterator[Record]:
        # SQLite has no checksums. A message beside a lost one can be partly zeroed, and still be read.
        held, after_loss = None, False
        for record in self._fetched(names):
            if held and not (record is None and _zeroed(held.data)):
                yield held
            held = None if record and after_loss and _zeroed(record.data) else record
            after_loss = record is None
        if held:
            yield held

    def _fetched(self, names: Collection[str]) -> Iterator[Record | None]:
        keys = [LOST, *(key for key, topic in self._topics.items() if topic.name in names)]
        with self._connect() as database:
            for place in np.flatnonzero(np.isin(self._rows["topic"], keys)):
                key, topic, time, size = self._rows[place].item()
                self.check_size(size)
                if topic != LOST and (data := self._data(database, key)) is not None:
                    yield Record(self._topics[topic], time, data)
                    continue
                if topic == LOST or not self.cut:
                    self.holes.add(time)
                yield None

    def _data(self, database: sqlite3.Connection, key: int) -> bytes | None:
        """None where it is damaged."""
        if self._pages and key in self._pages.cells:
            return self._pages.data(key)
        with suppress(sqlite3.DatabaseError):
            row = database.execute("SELECT data FROM messages WHERE id = ?", (key,)).fetchone()
            return row[0] if row else None
        return None


def _zeroed(data: bytes) -> bool:
    return data.endswith(bytes(8)) or bytes(256) in data


def _topics(database: sqlite3.Connection) -> dict[int, Topic]:
    definitions = {}
    with suppress(sqlite3.DatabaseError):  # Humble stores none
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
            is_latched(dict(row).get("offered_qos_profiles", "")),
        )
        for row in rows
    }
