"""Messages to and from bytes, with no ROS installed. The node uses this too: it copies pixels less than rclpy does."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

from diffssr.core.errors import DiffssrError
from diffssr.ros.storage import Record, Topic

if TYPE_CHECKING:
    from rosbags.typesys.store import Typestore

IMAGE, COMPRESSED, INFO = (f"sensor_msgs/msg/{name}" for name in ("Image", "CompressedImage", "CameraInfo"))
HEADER = "std_msgs/msg/Header"
RENAMED = {"tf/msg/tfMessage": "tf2_msgs/msg/TFMessage"}  # from ROS 1


@cache
def _standard() -> Typestore:
    from rosbags.typesys import Stores, get_typestore

    return get_typestore(Stores.ROS2_HUMBLE)  # images and CameraInfo are the same in every release


def build(kind: str, **fields: Any) -> Any:
    return _standard().types[kind](**fields)


def serialise(message: Any) -> bytes:
    return bytes(_standard().serialize_cdr(message, message.__msgtype__))


def deserialise(data: bytes, kind: str, topic: str) -> Any:
    """Its arrays are views of `data`."""
    try:
        return _standard().deserialize_cdr(data, kind)
    except Exception as error:
        raise DiffssrError(f"A message on {topic} is not a valid {kind} ({error}). Check what wrote it.") from error


def defined(topic: Topic) -> Topic:
    """With the standard definition of its type, where it came without one."""
    if topic.definition or topic.type not in _standard().types:
        return topic
    return topic._replace(language="ros2msg", definition=_standard().generate_msgdef(topic.type, ros_version=2)[0])


def as_ros2(record: Record) -> Record:
    if record.topic.encoding != "ros1":
        return record
    topic, types = _translated(record.topic)
    return Record(topic, record.time, bytes(types.ros1_to_cdr(record.data, topic.type)))


@cache
def _translated(topic: Topic) -> tuple[Topic, Typestore]:
    """A ROS 1 type as ROS 2 has it: with lower-case fields, and a header that has no `seq`."""
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    kind, types = RENAMED.get(topic.type, topic.type), get_typestore(Stores.EMPTY)
    found = {
        name: (constants, [(field.lower(), about) for field, about in fields])
        for name, (constants, fields) in get_types_from_msg(topic.definition, kind).items()
    }
    types.register(found | {HEADER: _standard().fielddefs[HEADER]})
    return Topic(
        topic.name, kind, "cdr", "ros2msg", types.generate_msgdef(kind, ros_version=2)[0], topic.latched
    ), types
