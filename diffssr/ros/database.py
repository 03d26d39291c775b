"""rosbag2's SQLite files. Each message is fetched by itself, so that a damaged page costs only what it holds."""

from __future__ import annotations

import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from diffssr.ros.storage import BagFile, Record, Topic, is_latched

LISTING = "SELECT id, topic_id, timestamp, length(data) FROM messages"
ROW = np.dtype([("id", "i8"), ("topic", "i4"), ("time", "i8"), ("size", "u4")])
LOST = -1  # in place of the topic of a row that cannot be read
PATIENCE = 1000  # unreadable rows in a row, after which a cut-off file counts as ended


class SqliteFile(BagFile):
    def __init__(self, path: Path, name: Path) -> None:
        super().__init__(path, name)
        self._topics: dict[int, Topic] = {}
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
        (last,) = _one(database, "SELECT max(id) FROM messages") or (0,)
        self.cut, time, missed = not last, 0, 0
        for key in count(1):
            if key > last if last else missed > PATIENCE:
                return
            if row := _one(database, f"{LISTING} WHERE id = {key}"):
                if missed:
                    yield key, LOST, time, 0
                time, missed = row[2], 0
                yield row
            else:
                missed += 1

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
                if topic != LOST and (row := _one(database, f"SELECT data FROM messages WHERE id = {key}")):
                    yield Record(self._topics[topic], time, row[0])
                    continue
                if topic == LOST or not self.cut:
                    self.holes.add(time)
                yield None


def _one(database: sqlite3.Connection, query: str) -> Any:
    """The row, or None where it is damaged."""
    with suppress(sqlite3.DatabaseError):
        row = database.execute(query).fetchone()
        return row if row and None not in row else None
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
