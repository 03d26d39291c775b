import pytest

from diffssr.ros.topics import info_topic, info_topics, is_rectified, stereo_pairs


@pytest.mark.parametrize(
    ("left", "right", "rectified"),
    [
        ("/cam0/image_raw", "/cam1/image_raw", False),
        ("/camera/infra1/image_rect_raw", "/camera/infra2/image_rect_raw", True),
        ("/d435/fisheye1/image_raw", "/d435/fisheye2/image_raw", False),
        ("/zed2/zed_node/left_raw/image_raw_color", "/zed2/zed_node/right_raw/image_raw_color", False),
        ("/zed/left/color/rect/image", "/zed/right/color/rect/image", True),
        ("/left_stereo_camera/left/image_rect", "/left_stereo_camera/right/image_rect", True),
        ("/kitti/camera_gray_left/image_raw", "/kitti/camera_gray_right/image_raw", False),
        ("/direct/camLeft/unrectified", "/direct/camRight/unrectified", False),
    ],
)
def test_drivers_names(left, right, rectified):
    assert list(stereo_pairs({right, left, "/color/image_raw"}).values()) == [[(left, right)]]
    assert is_rectified(left) == rectified


@pytest.mark.parametrize("eyes", [("left", "right"), ("camera/infra1", "camera/infra2")])
def test_cameras_on_a_robots_left_and_right_are_not_a_pair(eyes):
    cameras = [[tuple(f"/{side}_camera/{eye}/image" for eye in eyes)] for side in ("left", "right")]
    assert list(stereo_pairs([name for (pair,) in cameras for name in pair]).values()) == cameras


@pytest.mark.parametrize(
    ("image", "info"),
    [
        ("/a/left/image_raw", "/a/left/camera_info"),
        ("/a/left/image_raw/compressed", "/a/left/camera_info"),
        ("/a/left/image_rect", "/a/left/camera_info_rect"),
        ("/a/left_raw/image_raw", None),
        ("/b/left_image", "/b/left_camera_info"),
    ],
)
def test_each_image_finds_its_camera_info(image, info):
    infos = ["/a/left/camera_info", "/a/left/camera_info_rect", "/b/left_camera_info", "/b/right_camera_info"]
    assert info_topic(image, infos) == info


@pytest.mark.parametrize(
    ("image", "info", "decoy"),
    [
        ("/zed/{}/image_raw_color", "/zed/{}/camera_info_raw", "/zed/{}/camera_info"),
        ("/zed/{}/image_rect_color", "/zed/{}/camera_info", "/zed/{}/camera_info_raw"),
        ("/zed/{}_raw/image_raw_color", "/zed/{}_raw/camera_info", "/zed/{}/camera_info"),
        ("/zed/{}/color/raw/image", "/zed/{}/color/raw/camera_info", "/zed/{}/color/rect/camera_info"),
        ("/zed/{}/color/rect/image", "/zed/{}/color/rect/image/camera_info", "/zed/{}/gray/rect/camera_info"),
        (
            "/multisense/{}/image_mono",
            "/multisense/{}/image_mono/camera_info",
            "/multisense/{}/image_color/camera_info",
        ),
        ("/multisense/{}/image_rect", "/multisense/{}/image_rect/camera_info", "/multisense/{}/image_mono/camera_info"),
        ("/stereo/image_{}", "/stereo/camera_info_{}", "/camera_info"),
        ("/stereo/image_raw/{}", "/stereo/camera_info/{}", "/rear/camera_info/{}"),
        ("/{}/image_raw", "/{}_camera_info", "/rear/{}/camera_info"),
        ("/rear/{}/image_raw", "/rear/{}/camera_info", "/{}/camera_info"),
        ("/kitti/gray_{}/image_raw", "/kitti/gray_{}/camera_info", "/kitti/color_{}/camera_info"),
        ("/{}/image_raw", "/{}/calibration", "/imu/camera_info"),
    ],
)
def test_drivers_namings_of_camera_info(image, info, decoy):
    images, infos, decoys = (tuple(name.format(eye) for eye in ("left", "right")) for name in (image, info, decoy))
    assert info_topics(images, {*infos, *decoys}) == infos
