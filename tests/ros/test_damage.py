"""Bags with holes in them, and bags that would unpack to more than fits in memory."""

import re
import shutil
import sqlite3
import struct
import tracemalloc
import zlib
from contextlib import closing

import numpy as np
import pytest
import zstandard
from mcap.writer import CompressionType, Writer

from diffssr.core.errors import DiffssrError
from diffssr.core.files import cache_folder
from diffssr.core.pair import StereoPair
from diffssr.core.pairing import Pairer
from diffssr.ros import storage
from diffssr.ros.bags import StereoBag
from tests.support import bags
from tests.support.bags import LEFT, RIGHT, START, STEP, Messages

ROS = Messages()
PAIRS = [StereoPair(*np.random.default_rng(i).integers(0, 256, (2, 48, 64, 3), np.uint8)) for i in range(60)]


def mcap(path, made, **options):
    with path.open("wb") as file:
        writer, channels = Writer(file, **{"compression": CompressionType.NONE, "enable_crcs": False} | options), {}
        writer.start("ros2")
        for topic, message in made:
            if topic not in channels:
                channels[topic] = writer.register_channel(
                    topic, "cdr", writer.register_schema(message.__msgtype__, "", b"")
                )
            data = bytes(ROS.store.serialize_cdr(message, message.__msgtype__))
            writer.add_message(channels[topic], bags.stamp(message), data, 0)
        writer.finish()
    return path


WRITERS = {
    "one chunk.mcap": lambda path: mcap(path, ROS.camera(PAIRS), chunk_size=10**7),
    "chunks.mcap": lambda path: mcap(path, ROS.camera(PAIRS), chunk_size=40_000),
    "checksums.mcap": lambda path: mcap(path, ROS.camera(PAIRS), chunk_size=10**7, enable_crcs=True),
    "no index.mcap": lambda path: mcap(path, ROS.camera(PAIRS), use_chunking=False),
    "zstd.mcap": lambda path: mcap(path, ROS.camera(PAIRS), chunk_size=20_000, compression=CompressionType.ZSTD),
    "a.db3": lambda path: bags.write(path, ROS.camera(PAIRS)),
    "plain.bag": lambda path: bags.write(path, Messages(1).camera(PAIRS)),
    "lz4.bag": lambda path: bags.write(path, Messages(1).camera(PAIRS), compression="LZ4"),
}


def true_pairs(bag, pairer=None):
    """The index of each pair, whose pixels must be exactly those that were recorded."""
    indexes = []
    for left, right in bag.frames(pairer):
        indexes.append(i := (left.ns - START) // STEP)
        assert np.array_equal(left.image, PAIRS[i].left) and np.array_equal(right.image, PAIRS[i].right)
    return indexes


@pytest.mark.parametrize("name", WRITERS)
def test_a_hole_costs_only_the_pairs_in_it_and_is_reported(tmp_path, caplog, name):
    whole = WRITERS[name](path := tmp_path / name).read_bytes()
    size = len(whole) // 20
    for start in np.random.default_rng(0).integers(len(whole) // 5, len(whole) * 4 // 5, 6):
        path.write_bytes(whole[:start] + bytes(size) + whole[start + size :])
        caplog.clear()
        found = true_pairs(StereoBag(path), pairer := Pairer())
        assert len(found) >= 54 and found == sorted(found) and found[-1] == 59 and pairer.dropped == 0
        (warning,) = [record.message for record in caplog.records if record.levelname == "WARNING"]
        time, lost = re.search(r"is damaged at ([\d.]+) s.*: (?:about )?(\d+) .*lost", warning).groups()
        assert int(lost) == 60 - len(found)
        assert float(time) == pytest.approx(min(set(range(60)) - set(found)) * STEP / 1e9, abs=0.15)


def test_a_lost_inner_page_of_a_db3_costs_no_message(tmp_path):
    whole = bytearray(bags.write(path := tmp_path / "a.db3", ROS.camera(PAIRS)).read_bytes())
    with closing(sqlite3.connect(path)) as database:
        (root,) = database.execute("SELECT rootpage FROM sqlite_master WHERE name = 'messages'").fetchone()
    whole[(root - 1) * 4096 : root * 4096] = bytes(4096)
    path.write_bytes(whole)
    assert true_pairs(StereoBag(path)) == list(range(60))


def test_a_closed_recording_that_ends_early_is_damaged_and_its_loss_is_counted(tmp_path, caplog):
    folder = bags.write(tmp_path / "a", ROS.camera(PAIRS), storage="db3", compression="FILE")
    (packed,) = folder.glob("*.zstd")
    packed.write_bytes(packed.read_bytes()[: packed.stat().st_size // 2])
    found = true_pairs(StereoBag(folder))
    assert f"{60 - len(found)} of its 60 pairs are lost" in caplog.text and "cut off" not in caplog.text


def test_a_flipped_bit_that_a_checksum_shows_costs_its_chunk(tmp_path, caplog):
    data = bytearray(
        mcap(path := tmp_path / "a.mcap", ROS.camera(PAIRS), chunk_size=30_000, enable_crcs=True).read_bytes()
    )
    data[data.index(PAIRS[30].left.tobytes()) + 99] ^= 1
    path.write_bytes(data)
    assert 57 <= len(true_pairs(StereoBag(path))) < 60 and "of its 60 pairs are lost" in caplog.text


@pytest.mark.parametrize("index", [0, 20])
@pytest.mark.parametrize("change", [{"height": 0, "width": 0}, {"data": np.zeros(5, np.uint8)}, {"encoding": ""}])
def test_one_unreadable_picture_is_skipped(tmp_path, caplog, index, change):
    made = list(ROS.camera(PAIRS[:24], info=False))
    vars(made[2 * index + 1][1]).update(change)
    assert true_pairs(StereoBag(bags.write(tmp_path / "a.mcap", made))) == [i for i in range(24) if i != index]
    assert "1 of its 24 pairs are lost" in caplog.text


def refused_in_little_memory(path, words):
    tracemalloc.start()
    try:
        with pytest.raises(DiffssrError, match=words):
            list(StereoBag(path).frames())
        assert tracemalloc.get_traced_memory()[1] < 8 * 10**6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("side", [12_000, 16_000])
def test_an_oversize_picture_is_refused_by_its_header(tmp_path, side):
    image = ROS.compressed(PAIRS[0].left, START + STEP)
    data = bytearray(image.data)
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    image.data = np.frombuffer(data, np.uint8)
    topics = f"{LEFT}/compressed", f"{RIGHT}/compressed"
    made = [*ROS.camera(PAIRS[:1], topics), *((topic, image) for topic in topics)]
    refused_in_little_memory(bags.write(tmp_path / "a.mcap", made), "over 130 million pixels")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mcap", {"compression": "STORAGE"}),
        ("a.bag", {"compression": "LZ4"}),
        ("a.db3", {}),
        ("a", {"storage": "db3", "compression": "MESSAGE"}),
        ("a", {"storage": "mcap", "compression": "FILE"}),
    ],
)
def test_an_oversize_message_is_refused_before_it_is_unpacked(tmp_path, monkeypatch, name, options):
    monkeypatch.setattr(storage, "MAX_BYTES", 10**6)
    ros = Messages(1 if name == "a.bag" else 2)
    path = bags.write(tmp_path / name, [(LEFT, ros.image(np.zeros((3000, 4000), np.uint8), START, "mono8"))], **options)
    refused_in_little_memory(path, "over 1 MB, the limit for a bag")


def test_a_packed_file_is_refused_before_it_fills_the_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "MAX_BYTES", 10**6)
    monkeypatch.setenv("DIFFSSR_CACHE", str(tmp_path / "cache"))
    (path := tmp_path / "a.db3.zstd").write_bytes(zstandard.compress(bytes(3 * 10**7)))
    with pytest.raises(DiffssrError, match="unpacks to over 1000 times"):
        StereoBag(path)
    assert sum(file.stat().st_size for file in tmp_path.rglob("unpacked")) < 2 * 10**6


def test_what_a_killed_run_unpacked_is_removed_and_a_running_ones_is_kept(tmp_path):
    whole = bags.write(tmp_path / "a.mcap", ROS.camera(PAIRS[:3])).read_bytes()
    (path := tmp_path / "b.mcap.zstd").write_bytes(zstandard.compress(whole))
    running = StereoBag(path)
    killed = shutil.copytree(next(cache_folder("bags").glob("tmp*")), cache_folder("bags") / "tmp-killed")
    assert true_pairs(StereoBag(path)) == true_pairs(running) == [0, 1, 2] and not killed.exists()


def test_a_packed_file_of_several_frames_is_read_as_far_as_it_goes(tmp_path):
    whole = bags.write(tmp_path / "a.mcap", ROS.camera(PAIRS)).read_bytes()
    packed = b"".join(zstandard.compress(whole[at : at + 20_000]) for at in range(0, len(whole), 20_000))
    (path := tmp_path / "b.mcap.zstd").write_bytes(packed)
    assert true_pairs(StereoBag(path)) == list(range(60))
    path.write_bytes(packed[: len(packed) * 3 // 4] + b"damage" * 9999)
    assert true_pairs(StereoBag(path))[:30] == list(range(30))


def test_a_message_that_does_not_state_its_size_is_held_to_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "MAX_BYTES", 10**6)
    with closing(sqlite3.connect(path := bags.write(tmp_path / "a.db3", ROS.camera(PAIRS[:1])))) as database:
        bomb = zstandard.ZstdCompressor(write_content_size=False).compress(bytes(2 * 10**7))
        database.execute("UPDATE messages SET data = ?", [bomb])
        database.commit()
    refused_in_little_memory(path, "the limit for a bag")


@pytest.mark.parametrize("topics", [None, ("/left", "/right")])
@pytest.mark.parametrize(("schema", "encoding"), [("foxglove.RawImage", "protobuf"), ("sensor_msgs/msg/Image", "json")])
def test_another_schema_is_refused_by_its_name(tmp_path, topics, schema, encoding):
    with (tmp_path / "a.mcap").open("wb") as file:
        (writer := Writer(file)).start()
        for topic in ("/left", "/right"):
            writer.add_message(
                writer.register_channel(topic, encoding, writer.register_schema(schema, "", b"")), 1, b"x", 1
            )
        writer.finish()
    with pytest.raises(DiffssrError, match=rf"holds {schema} \({encoding}\)"):
        StereoBag(tmp_path / "a.mcap", topics)
