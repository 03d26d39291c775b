"""Bags as recorders leave them, written by rosbags and so by other code than the reader's."""

import shutil
from contextlib import ExitStack
from functools import cache

import cv2
import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

START, STEP = 1_700_000_000_123_456_789, 50_000_000  # no float holds these stamps
LATENCY = 7_000_000  # from a stamp to its recording
LEFT, RIGHT = "/stereo/left/image_raw", "/stereo/right/image_raw"


class Messages:
    def __init__(self, ros=2):
        self.ros, self.store = ros, _store(ros)

    def make(self, kind, **fields):
        return self.store.types[kind](**fields)

    def header(self, ns, frame=""):
        stamp = self.make("builtin_interfaces/msg/Time", sec=ns // 10**9, nanosec=ns % 10**9)
        return self.make("std_msgs/msg/Header", stamp=stamp, frame_id=frame, **({"seq": 1} if self.ros == 1 else {}))

    def image(self, array, ns, encoding="rgb8", frame="", padding=0):
        rows = np.ascontiguousarray(array).reshape(len(array), -1).view(np.uint8)
        rows = np.pad(rows, ((0, 0), (0, padding)), constant_values=99)
        return self.make(
            "sensor_msgs/msg/Image", header=self.header(ns, frame), height=array.shape[0], width=array.shape[1],
            encoding=encoding, is_bigendian=int(array.dtype.byteorder == ">"), step=rows.shape[1], data=rows.ravel(),
        )  # fmt: skip

    def compressed(self, array, ns, form="rgb8; png compressed bgr8", frame=""):
        array = array[..., ::-1] if array.ndim == 3 and "compressed rgb" not in form else array
        data = cv2.imencode(".png" if "png" in form else ".jpg", array)[1].ravel()
        return self.make("sensor_msgs/msg/CompressedImage", header=self.header(ns, frame), format=form, data=data)

    def info(self, size, ns, *, baseline=0.0, focal=100.0, distortion=0.0):
        (width, height), scale = size, float(bool(focal))
        k = np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]]) * scale
        p = np.c_[k, [-focal * baseline, 0, 0]]
        fields = {"d": np.array([distortion, 0, 0, 0, 0.0]), "k": k.ravel(), "r": np.eye(3).ravel(), "p": p.ravel()}
        roi = self.make("sensor_msgs/msg/RegionOfInterest", x_offset=0, y_offset=0, height=0, width=0, do_rectify=False)
        return self.make(
            "sensor_msgs/msg/CameraInfo", header=self.header(ns), height=height, width=width, binning_x=0, binning_y=0,
            distortion_model="plumb_bob", roi=roi, **{n.upper() if self.ros == 1 else n: v for n, v in fields.items()},
        )  # fmt: skip

    def imu(self, ns):
        vector, zeros = self.make("geometry_msgs/msg/Vector3", x=0.0, y=0.0, z=9.81), np.zeros(9)
        return self.make(
            "sensor_msgs/msg/Imu", header=self.header(ns, "imu"), orientation_covariance=zeros,
            orientation=self.make("geometry_msgs/msg/Quaternion", x=0.0, y=0.0, z=0.0, w=1.0), angular_velocity=vector,
            angular_velocity_covariance=zeros, linear_acceleration=vector, linear_acceleration_covariance=zeros,
        )  # fmt: skip

    def camera(self, pairs, topics=(LEFT, RIGHT), *, info=True, skew=0, first=0, **lens):
        """(topic, message) for each pair: with a CameraInfo beside each image, for a baseline of 0.1 m."""
        for i, pair in enumerate(pairs, first):
            for eye, (topic, view) in enumerate(zip(topics, (pair.left, pair.right), strict=True)):
                ns, frame = START + i * STEP + eye * skew, ("left", "right")[eye]
                base = topic.removesuffix("/compressed")
                yield topic, (self.image if base == topic else self.compressed)(view, ns, frame=frame)
                if info:
                    yield base.rpartition("/")[0] + "/camera_info", self.info(pair.size, ns, baseline=0.1 * eye, **lens)


@cache
def _store(ros):
    return get_typestore(Stores.ROS1_NOETIC if ros == 1 else Stores.ROS2_HUMBLE)


def stamp(message):
    return message.header.stamp.sec * 10**9 + message.header.stamp.nanosec


def write(path, messages, *, storage=None, compression=None, latched=()):
    """A .bag, a bare .mcap or .db3, or with `storage` a rosbag2 folder. Messages are (topic, message[, time])."""
    ros = 1 if path.suffix == ".bag" else 2
    store, folder = _store(ros), path if storage else path.with_name(f"{path.stem}-recorded")
    if ros == 1:
        writer = rosbag1.Writer(path)
        writer.chunk_threshold = 1 << 14
        if compression:
            writer.set_compression(writer.CompressionFormat[compression])
        once = {"latching": 1}
    else:
        plugin = {"mcap": "MCAP", "db3": "SQLITE3"}[storage or path.suffix[1:]]
        writer = rosbag2.Writer(folder, version=8, storage_plugin=rosbag2.StoragePlugin[plugin])
        if compression:
            writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
        once = {"offered_qos_profiles": [_transient_local()]}
    with writer:
        connections = {}
        for topic, message, *time in messages:
            kind = message.__msgtype__
            if topic not in connections:
                connections[topic] = writer.add_connection(
                    topic, kind, typestore=store, **once if topic in latched else {}
                )
            data = (store.serialize_ros1 if ros == 1 else store.serialize_cdr)(message, kind)
            writer.write(connections[topic], time[0] if time else stamp(message) + LATENCY, data)
    if ros == 2 and not storage:
        next(folder.glob(f"*{path.suffix}")).rename(path)
        shutil.rmtree(folder)
    return path


def _transient_local():
    from rosbags import interfaces as i

    never = i.QosTime(0, 0)
    return i.Qos(
        i.QosHistory.KEEP_LAST, 1, i.QosReliability.RELIABLE, i.QosDurability.TRANSIENT_LOCAL, never, never,
        i.QosLiveliness.AUTOMATIC, never, False,
    )  # fmt: skip


def read(path):
    """Each topic's [(message, time of recording)], by the definitions in the bag alone."""
    found = {}
    with ExitStack() as opened:
        reader = opened.enter_context(AnyReader([path]))
        for connection, time, data in reader.messages():
            found.setdefault(connection.topic, []).append((reader.deserialize(data, connection.msgtype), time))
    return found


def pixels(image):
    return np.asarray(image.data).reshape(image.height, image.width, -1)
