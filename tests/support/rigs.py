"""A known rig, what its cameras see, and its file in each format."""

import cv2
import numpy as np
import yaml

from diffssr.core.pair import Size, StereoPair

SIZE = Size(672, 376)
K = [np.array([[350.0, 0, 340], [0, 351, 190], [0, 0, 1]]), np.array([[348.0, 0, 331], [0, 349, 183], [0, 0, 1]])]
D = [np.array([-0.17, 0.03, 0.001, -0.001]), np.array([-0.16, 0.025, -0.001, 0.002])]
TURN, T = np.array([0.012, 0.008, -0.005]), np.array([-0.12, 0.001, 0.002])
R = cv2.Rodrigues(TURN)[0]
POSE = np.block([[R, T[:, None]], [np.zeros(3), 1]])


def spot_pair(point, fisheye=False):
    """A blob where each camera sees a point that is given in the left camera's frame."""
    y, x = np.mgrid[: SIZE.height, : SIZE.width]
    project = cv2.fisheye.projectPoints if fisheye else cv2.projectPoints
    views = []
    for k, d, turn, shift in zip(K, D, (0 * TURN, TURN), (0 * T, T), strict=True):
        u, v = project(np.array([[point]], float), turn, shift, k, d)[0].ravel()
        views.append(np.rint(250 * np.exp(-((x - u) ** 2 + (y - v) ** 2) / 18)).astype(np.uint8))
    return StereoPair(*np.stack(views)[..., None].repeat(3, -1))


def board_pair(seed):
    """A 9x6 board of 40 mm squares, in a random pose."""
    rng = np.random.default_rng(seed)
    rotation = cv2.Rodrigues(rng.uniform(-0.45, 0.45, 3))[0]
    origin = rng.uniform((-0.2, -0.08, 0.55), (0.3, 0.08, 0.75)) - rotation @ (0.16, 0.1, 0)
    pixels = np.dstack(np.meshgrid(np.arange(SIZE.width), np.arange(SIZE.height))).astype(np.float32).reshape(-1, 1, 2)
    texture = np.pad(np.indices((7, 10)).sum(0) % 2 * 200 + 30, 1, constant_values=230).repeat(16, 0).repeat(16, 1)
    views = []
    for k, d, turn, shift in zip(K, D, (np.eye(3), R), (0 * T, T), strict=True):
        to_board = np.linalg.inv(np.c_[(turn @ rotation)[:, :2], turn @ origin + shift])
        on_board = cv2.perspectiveTransform(cv2.undistortPoints(pixels, k, d), to_board).reshape(*SIZE[::-1], 2)
        smooth = cv2.GaussianBlur(texture.astype(np.uint8), (0, 0), 1)
        views.append(cv2.remap(smooth, (on_board / 0.04 + 2) * 16 - 0.5, None, cv2.INTER_LINEAR, borderValue=230))
    return StereoPair(*np.stack(views)[..., None].repeat(3, -1))


def storage(kind, **fields):
    file = cv2.FileStorage(kind, cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    for key, value in fields.items():
        file.write(key, np.atleast_2d(value))
    return file.releaseAndGetString()


def pinhole(eye, **fields):
    intrinsics = [float(K[eye][at]) for at in ((0, 0), (1, 1), (0, 2), (1, 2))]
    return {
        "camera_model": "pinhole",
        "intrinsics": intrinsics,
        "resolution": list(SIZE),
        "distortion_model": "radtan",
    } | fields


def kalibr(left=None, right=None, **both):
    poses = left or {}, right or {"T_cn_cnm1": POSE.tolist()}
    return yaml.safe_dump({f"cam{i}": pinhole(i, distortion_coeffs=D[i].tolist(), **poses[i], **both) for i in (0, 1)})


def zed(suffix):
    sections = [
        f"[{name}_CAM_VGA]\n"
        + "".join(
            f"{key}={value}\n"
            for key, value in zip(
                ("fx", "fy", "cx", "cy", "k1", "k2", "p1", "p2"), (*pinhole(i)["intrinsics"], *D[i]), strict=True
            )
        )
        for i, name in enumerate(("LEFT", "RIGHT"))
    ]
    stereo = (
        f"[STEREO]\nBaseline=120\nTY{suffix}=1\nTZ{suffix}=2\nRX_VGA={TURN[0]}\nCV_VGA={TURN[1]}\nRZ_VGA={TURN[2]}\n"
    )
    return "\n".join([*sections, stereo])


def texts():
    """For each format, the contents of its files."""
    r1, r2, p1, p2, *_ = cv2.stereoRectify(K[0], D[0], K[1], D[1], SIZE, R, T[:, None], alpha=0)
    body = np.block([[cv2.Rodrigues(np.array([0.3, -1.0, 0.5]))[0], np.ones((3, 1))], [np.zeros(3), 1]])
    to_body = body, body @ np.linalg.inv(POSE)

    def data(matrix):
        return {"data": np.ravel(matrix).tolist()}

    def ros(eye, r, p):
        matrices = {
            "camera_matrix": K[eye],
            "distortion_coefficients": D[eye],
            "rectification_matrix": r,
            "projection_matrix": p,
        }
        size = {"image_width": SIZE.width, "image_height": SIZE.height, "distortion_model": "plumb_bob"}
        return yaml.safe_dump(size | {key: data(matrix) for key, matrix in matrices.items()})

    from_00 = np.c_[np.zeros((3, 3)), (45, 0.2, 0.003)]
    kitti = {"S_02": SIZE, "S_rect_02": (660, 370), "P_rect_02": p1 + from_00, "P_rect_03": p2 + from_00}
    kitti |= {"K_02": K[0], "K_03": K[1], "D_02": D[0], "D_03": D[1], "R_rect_02": r1, "R_rect_03": r2}
    return {
        "opencv": [storage(".yml", K1=K[0], D1=D[0], K2=K[1], D2=D[1], R=R, T=T)],
        "opencv xml in mm": [
            storage(
                ".xml", cameraMatrix1=K[0], distCoeffs1=D[0], cameraMatrix2=K[1], distCoeffs2=D[1], R=TURN, T=1e3 * T
            )
        ],
        "opencv split": [storage(".yml", M1=K[0], D1=D[0], M2=K[1], D2=D[1]), storage(".yml", R=R, T=T, R1=r1, P1=p1)],
        "ros": [ros(1, r2, p2), ros(0, r1, p1)],
        "kalibr": ["%YAML:1.0\n" + kalibr()],
        "kalibr fisheye": [kalibr(distortion_model="equidistant")],
        "kalibr cam_imu": [kalibr(*({"T_cam_imu": np.linalg.inv(pose).tolist()} for pose in to_body))],
        "kalibr imu_cam": [kalibr(*({"T_imu_cam": pose.tolist()} for pose in to_body))],
        "euroc": [
            yaml.safe_dump(pinhole(i, distortion_coefficients=D[i].tolist(), T_BS=data(to_body[i]))) for i in (0, 1)
        ],
        "zed": [zed("_VGA")],
        "zed new": [zed("")],
        "kitti": [
            "calib_time: 09-Jan-2012 13:57:47\n"
            + "".join(f"{k}: {' '.join(map(str, np.ravel(v)))}\n" for k, v in kitti.items())
        ],
    }


def write(folder, contents):
    paths = [folder / f"rig{i}.txt" for i in range(len(contents))]
    for path, text in zip(paths, contents, strict=True):
        path.write_bytes(text.encode())
    return paths
