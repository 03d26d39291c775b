"""Writing an .mcap that `ros2 bag` plays."""

from __future__ import annotations

from typing import BinaryIO

from diffssr.ros.serialising import defined
from diffssr.ros.storage import Record, Topic

# Reliable and transient-local, in the numbers that every release reads.
_NEVER = "{sec: 9223372036, nsec: 854775807}"
LATCHED = (
    f"- history: 1\n  depth: 100\n  reliability: 1\n  durability: 1\n  deadline: {_NEVER}\n  lifespan: {_NEVER}\n"
    f"  liveliness: 1\n  liveliness_lease_duration: {_NEVER}\n  avoid_ros_namespace_conventions: false"
)


class BagWriter:
    """Not compressed: that saves little on pictures, and costs a Jetson a core."""

    def __init__(self, file: BinaryIO) -> None:
        from mcap.writer import CompressionType, Writer

        self._writer = Writer(file, compression=CompressionType.NONE)
        self._writer.start("ros2")
        self._channels: dict[Topic, int] = {}

    def note_model(self, name: str) -> None:
        """As a metadata record, which `mcap get metadata --name diffssr` prints."""
        self._writer.add_metadata("diffssr", {"model": name})

    def write(self, record: Record) -> None:
        if record.topic not in self._channels:
            topic = defined(record.topic)
            definition = topic.definition.encode("utf-8", "surrogateescape")
            schema = self._writer.register_schema(topic.type, topic.language, definition) if topic.type else 0
            qos = {"offered_qos_profiles": LATCHED if topic.latched else ""}
            self._channels[record.topic] = self._writer.register_channel(topic.name, topic.encoding, schema, qos)
        self._writer.add_message(self._channels[record.topic], record.time, record.data, record.time)

    def flush(self) -> None:
        """Hand the open chunk to the system, so that it outlives this process."""
        self._writer.flush()  # type: ignore[no-untyped-call]

    def close(self) -> None:
        self._writer.finish()  # type: ignore[no-untyped-call]
