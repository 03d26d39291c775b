"""Which camera a bag holds, and what its CameraInfo and its stamps mean."""

import struct
from dataclasses import replace

import numpy as np
import pytest
from rosbags import rosbag1

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Size, StereoPair
from diffssr.rig.rig import Rig
from diffssr.ros.bags import StereoBag
from tests.support import bags
from tests.support.bags import LEFT, RIGHT, START, STEP, Messages

ROS = Messages()
SIZE = Size(32, 24)
PAIR = StereoPair(*np.random.default_rng(0).integers(0, 256, (2, 24, 32, 3), np.uint8))
INFOS = ("/stereo/left/camera_info", "/stereo/right/camera_info")


def opened(tmp_path, infos, topics=(LEFT, RIGHT), more=()):
    made = [*ROS.camera([PAIR], topics, info=False), *zip(INFOS, infos, strict=False), *more]
    return StereoBag(bags.write(tmp_path / "a.mcap", made))


def windowed(info, x, y, width, height, binning=0):
    roi = replace(info.roi, x_offset=x, y_offset=y, width=width, height=height)
    return replace(info, roi=roi, binning_x=binning, binning_y=binning)


@pytest.mark.parametrize(
    ("sensor", "windows", "expected"),
    [
        ((80, 60), [(10, 6, 32, 24)] * 2, (100, 29.5, 23.5)),
        ((80, 60), [(10, 6, 64, 48, 2)] * 2, (50, 14.5, 11.5)),
        ((64, 48), [(0, 0, 0, 0, 2)] * 2, (50, 15.5, 11.5)),
        ((80, 60), [(10, 6, 32, 24), (14, 8, 32, 24)], (100, 25.5, 23.5)),
        (SIZE, [(4, 4, 8, 8)] * 2, (100, 15.5, 11.5)),  # an roi that only marks a part of the picture
    ],
)
def test_roi_and_binning_follow_rep_104(tmp_path, sensor, windows, expected):
    infos = [windowed(ROS.info(sensor, START, baseline=0.1 * eye), *windows[eye]) for eye in (0, 1)]
    right = opened(tmp_path, infos).rig.plan(SIZE).projections(SIZE)[1]
    assert (right[0, 0], right[0, 2], right[1, 2], right[0, 3]) == pytest.approx((*expected, -0.1 * expected[0]))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_baseline_in_the_left_projection_leaves_each_lens_with_its_eye(tmp_path, sign):
    infos = [ROS.info(SIZE, START, baseline=sign * 0.075, distortion=-0.3), ROS.info(SIZE, START, distortion=0.2)]
    geometry = opened(tmp_path, infos).rig.plan(SIZE).geometry
    assert geometry.baseline == pytest.approx(0.075)
    assert [camera.lens.distortion[0] for camera in geometry.cameras] == [-0.3, 0.2]


def test_each_pair_has_the_rig_of_its_own_camera_info(tmp_path):
    made = [m for i, focal in enumerate((100.0, 100.0, 120.0)) for m in ROS.camera([PAIR], first=i, focal=focal)]
    late = [(topic, message, bags.stamp(message) + 1000 * ("info" in topic)) for topic, message in made]
    rigs = [left.rig for left, _ in StereoBag(bags.write(tmp_path / "a.mcap", late)).frames()]
    assert [rig.plan(SIZE).projections(SIZE)[0][0, 0] for rig in rigs] == [100, 100, 120] and rigs[0] is rigs[1]


def test_a_camera_info_for_one_eye_only_is_named(tmp_path, caplog):
    assert not opened(tmp_path, [ROS.info(SIZE, START)]).rig.has_cameras
    assert f"cannot be matched with a CameraInfo for each eye among {INFOS[0]}" in caplog.text


def test_a_zeds_raw_pictures_do_not_get_the_rectified_camera_info(tmp_path, caplog):
    caplog.set_level("INFO")
    rect = ("/stereo/left/image_rect_color", "/stereo/right/image_rect_color")
    own = [(f"{INFOS[eye]}_raw", ROS.info(SIZE, START, focal=100.0 + eye, distortion=-0.2)) for eye in (0, 1)]
    infos = [ROS.info(SIZE, START, baseline=0.1 * eye) for eye in (0, 1)]
    bag = opened(tmp_path, infos, more=[*own, *ROS.camera([PAIR], rect, info=False)])
    assert (bag.topics, bag.info_topics) == (rect, INFOS) and "projections differ" in caplog.text


@pytest.mark.parametrize(
    ("topic", "width", "focal", "named", "refused"),
    [
        ("/camera/infra1/image_rect_raw", 64, None, False, True),
        ("/cam0/image_raw", 64, None, False, True),
        ("/camera/image_raw", 32, None, False, True),
        ("/camera/image_raw", 64, 100.0, False, True),
        ("/camera/image_raw", 64, 100.0, True, True),
        ("/camera/image_raw", 64, 0.0, False, False),  # a webcam driver that knows nothing of the two views
        ("/cam0/image_raw", 32, None, True, False),
    ],
)
def test_one_eye_is_never_cut_in_half(tmp_path, topic, width, focal, named, refused):
    made = [(topic, ROS.image(np.zeros((24, width, 3), np.uint8), START))]
    made += [] if focal is None else [("/camera/camera_info", ROS.info((width, 24), START, focal=focal))]
    arguments = bags.write(tmp_path / "a.mcap", made), (topic, topic) if named else None
    if refused:
        with pytest.raises(DiffssrError, match="one eye"):
            StereoBag(*arguments)
    else:
        assert StereoBag(*arguments).topics == (topic,)


def test_a_pair_in_16uc1_is_infrared_unless_it_is_named_depth(tmp_path):
    image = ROS.image(np.ones((24, 32), np.uint16), START, "16UC1")
    infrared = ("/depth_module/infra1/image", "/depth_module/infra2/image")
    made = [(topic, image) for topic in (*infrared, "/left/depth/image", "/right/depth/image")]
    assert StereoBag(bags.write(tmp_path / "a.mcap", made)).topics == infrared


def test_a_realsense_viewers_bag_gives_its_pair_and_its_baseline(tmp_path):
    ros, grey = Messages(1), PAIR.greyed().views
    with rosbag1.Writer(path := tmp_path / "a.bag") as writer:

        def write(topic, message, more=b""):
            connection = writer.add_connection(f"/device_0/sensor_0/{topic}", message.__msgtype__, typestore=ros.store)
            writer.write(connection, 1, bytes(ros.store.serialize_ros1(message, message.__msgtype__)) + more)

        write("Depth_0/image/data", ros.image(np.ones((24, 32), np.uint16), START, "mono16"), struct.pack("f", 1e-3))
        for eye in (0, 1):
            info = replace(ros.info(SIZE, 0), P=np.zeros(12), R=np.zeros(9), distortion_model="Brown Conrady")
            shift = ros.make("geometry_msgs/msg/Vector3", x=0.05 * eye, y=0.0, z=0.0)
            turn = ros.make("geometry_msgs/msg/Quaternion", x=0.0, y=0.0, z=0.0, w=1.0)
            write(f"Infrared_{eye + 1}/info/camera_info", info)
            write(f"Infrared_{eye + 1}/tf/0", ros.make("geometry_msgs/msg/Transform", translation=shift, rotation=turn))
            write(f"Infrared_{eye + 1}/image/data", ros.image(grey[eye], START, "8UC1"), bytes(4))
    (images,) = (bag := StereoBag(path)).frames()
    assert np.array_equal([image.image for image in images], grey)
    assert bag.rig.plan(SIZE).baseline == pytest.approx(0.05)


def test_frozen_stamps_carry_on_by_the_times_of_recording(tmp_path, caplog):
    made = [
        (topic, ROS.image(PAIR.left, START + min(i, 3) * STEP), 5 + i * STEP)
        for i in range(8)
        for topic in (LEFT, RIGHT)
    ]
    stamps = [left.ns for left, _ in StereoBag(bags.write(tmp_path / "a.mcap", made)).frames()]
    assert stamps == [START + i * STEP for i in range(8)] and "frozen stamps" in caplog.text


@pytest.mark.parametrize("focal", [0.0, 100.0])
def test_our_own_image_rect_takes_a_rig_only_if_it_was_recorded_without_one(tmp_path, focal):
    topics = ("/diffssr/left/image_rect", "/diffssr/right/image_rect")
    path = bags.write(tmp_path / "a.mcap", ROS.camera([PAIR], topics, focal=focal))
    rig = Rig.of_camera_info(*(ROS.info(SIZE, 0, baseline=baseline, distortion=-0.2) for baseline in (0, 0.3)))
    if focal:
        with pytest.raises(DiffssrError, match="rectify it twice"):
            StereoBag(path, rig=rig)
    else:
        assert StereoBag(path, rig=rig).rig.plan(SIZE).geometry.warps
