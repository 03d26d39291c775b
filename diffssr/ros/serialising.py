"""Messages to and from bytes, with no ROS installed. The node uses this too, as it copies less than rclpy."""

from __future__ import annotations

import struct
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Pixels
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


def serialise_image(header: Any, view: Pixels) -> bytes:
    """An Image of a grey or RGB view. Its pixels end the message, so they are joined on with a single copy."""
    height, width = view.shape[:2]
    encoding = "mono8" if view.ndim == 2 else "rgb8"
    fields = {"height": height, "width": width, "encoding": encoding, "is_bigendian": 0, "step": view.size // height}
    empty = serialise(build(IMAGE, header=header, **fields, data=np.empty(0, np.uint8)))
    return b"".join((empty[:-4], struct.pack("=I", view.size), np.ascontiguousarray(view).data))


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
    if record.topic.type == IMAGE:
        # RealSense's recorder puts a depth unit after the pixels, whether or not its definition says so.
        topic = Topic(record.topic.name, IMAGE, latched=record.topic.latched)
        return Record(topic, record.time, bytes(_standard().ros1_to_cdr(_up_to_pixels(record.data), IMAGE)))
    topic, types = _translated(record.topic)
    return Record(topic, record.time, bytes(types.ros1_to_cdr(record.data, topic.type)))


def is_translatable(topic: Topic) -> bool:
    """False for a ROS 1 topic whose definition cannot be parsed."""
    try:
        return topic.encoding != "ros1" or bool(_translated(topic))
    except Exception:
        return False


def _up_to_pixels(image: bytes) -> bytes:
    """A ROS 1 Image has three fields that state their length: its frame_id, its encoding and its pixels."""
    end = 0
    for bytes_before in (12, 8, 5):
        end += bytes_before
        end += 4 + struct.unpack_from("<I", image, end)[0]
    return image[:end]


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
