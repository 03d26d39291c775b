"""The messages in a damaged .db3, found page by page. SQLite reaches a page only through those above it in its tree."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

TABLE_LEAF = 0x0D  # a page's first byte
INTEGER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8, 8: 0, 9: 0}  # by serial type. 8 and 9 are the numbers 0 and 1
FIRST_BLOB = 12  # serial type. Each second one after it is a byte longer


class Cell(NamedTuple):
    """A row of `messages`, and where its data lies."""

    topic: int
    time: int
    size: int
    start: int
    local: int  # of its bytes. The rest are in a chain of overflow pages


class MessagePages:
    def __init__(self, path: Path) -> None:
        self._bytes = np.memmap(path, np.uint8, "r").data
        size, reserved, pages = struct.unpack_from(">H2xB7xI", self._bytes, 16)
        self._page = 65536 if size == 1 else size
        self._usable = self._page - reserved
        self.is_cut = len(self._bytes) < pages * self._page
        self.cells = dict(sorted(self._scan()))  # by row id

    def _scan(self) -> Iterator[tuple[int, Cell]]:
        for page in range(self._page, len(self._bytes) - self._page + 1, self._page):
            if self._bytes[page] != TABLE_LEAF:
                continue
            (count,) = struct.unpack_from(">H", self._bytes, page + 3)
            for offset in struct.unpack_from(f">{min(count, self._page // 4)}H", self._bytes, page + 8):
                with suppress(LookupError, ValueError):  # a row of another table, or a damaged one
                    yield self._cell(page + offset)

    def _cell(self, at: int) -> tuple[int, Cell]:
        payload, at = self._varint(at)
        key, record = self._varint(at)
        header, at = self._varint(record)
        types = []
        for _ in range(4):
            kind, at = self._varint(at)
            types.append(kind)
        own_id, topic_type, time_type, blob_type = types
        if at != record + header or own_id or blob_type < FIRST_BLOB or blob_type % 2:
            raise ValueError
        topic, at = self._integer(at, topic_type)
        time, at = self._integer(at, time_type)
        size = (blob_type - FIRST_BLOB) // 2
        if at - record + size != payload:
            raise ValueError
        return key, Cell(topic, time, size, at, self._local(payload) - (at - record))

    def _varint(self, at: int) -> tuple[int, int]:
        """Its value, and the place after it. No number in a bag needs the ninth byte."""
        value = 0
        for place in range(at, at + 8):
            value = value << 7 | self._bytes[place] & 0x7F
            if self._bytes[place] < 0x80:
                return value, place + 1
        raise ValueError

    def _integer(self, at: int, kind: int) -> tuple[int, int]:
        end = at + INTEGER_BYTES[kind]
        return int.from_bytes(self._bytes[at:end], "big", signed=True) + (kind == 9), end

    def _local(self, payload: int) -> int:
        """How much of a payload its leaf page holds, by the rule of SQLite's file format."""
        most, least = self._usable - 35, (self._usable - 12) * 32 // 255 - 23
        if payload <= most:
            return payload
        kept = least + (payload - least) % (self._usable - 4)
        return kept if kept <= most else least

    def data(self, key: int) -> bytes | None:
        """None if its chain of pages is broken."""
        cell = self.cells[key]
        link = cell.start + cell.local
        found = bytearray(self._bytes[cell.start : link])
        while len(found) < cell.size:
            link = (int.from_bytes(self._bytes[link : link + 4], "big") - 1) * self._page
            if not 0 < link <= len(self._bytes) - self._page:
                return None
            found += self._bytes[link + 4 : link + self._usable]
        return bytes(found[: cell.size])
