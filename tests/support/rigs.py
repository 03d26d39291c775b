"""A known rig, what its cameras see, and its file in each format."""

import io
import json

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
R1, R2, P1, P2, *_ = cv2.stereoRectify(K[0], D[0], K[1], D[1], SIZE, R, T[:, None], alpha=0)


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


def plane_pair(point, normal):
    """A grainy plane, given in the left camera's frame."""
    grain = cv2.resize(np.random.default_rng(0).integers(0, 256, (150, 250), np.uint8), None, fx=4, fy=4)
    pixels = np.dstack(np.meshgrid(np.arange(SIZE.width), np.arange(SIZE.height))).astype(np.float32).reshape(-1, 1, 2)
    views = []
    for k, d, turn, shift in zip(K, D, (np.eye(3), R), (0 * T, T), strict=True):
        rays, origin = cv2.convertPointsToHomogeneous(cv2.undistortPoints(pixels, k, d))[:, 0] @ turn, -turn.T @ shift
        hits = origin + rays * (np.dot(point - origin, normal) / (rays @ normal))[:, None]
        at = (hits[:, :2] * 150 + (500, 300)).astype(np.float32).reshape(*SIZE[::-1], 2)
        views.append(cv2.remap(grain, at, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT))
    return StereoPair(*np.stack(views)[..., None].repeat(3, -1))


def storage(kind, flags=0, **fields):
    file = cv2.FileStorage(kind, cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY | flags)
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


def camera_info(eye, **changes):
    """The fields of a ROS 2 message."""
    matrices = {"d": np.r_[D[eye], 0], "k": K[eye], "r": (R1, R2)[eye], "p": (P1, P2)[eye]}
    fields = {"width": SIZE.width, "height": SIZE.height, "distortion_model": "plumb_bob"}
    return fields | {name: np.ravel(matrix).tolist() for name, matrix in matrices.items()} | changes


def ost(eye):
    """As ROS's calibrator saves a camera."""
    blocks = {"camera matrix": K[eye], "distortion": [np.r_[D[eye], 0]]}
    blocks |= {"rectification": (R1, R2)[eye], "projection": (P1, P2)[eye]}
    text = "# oST version 5.0 parameters\n\n[image]\n\nwidth\n672\n\nheight\n376\n\n"
    text += f"[narrow_stereo/{('left', 'right')[eye]}]\n\n"
    rows = {name: "".join(" ".join(f"{v:f}" for v in row) + "\n" for row in block) for name, block in blocks.items()}
    return text + "".join(f"{name}\n{rows[name]}\n" for name in rows)


def npz(**arrays):
    np.savez_compressed(file := io.BytesIO(), **arrays)
    return file.getvalue()


def orb_slam(kind, names):
    lenses = [zip(("fx", "fy", "cx", "cy", *names), (*pinhole(i)["intrinsics"], *D[i]), strict=True) for i in (0, 1)]
    text = f'%YAML:1.0\nCamera.type: "{kind}"\nCamera.width: 672\nCamera.height: 376\nViewer.PointSize:2\n'
    text += "".join(f"Camera{i + 1}.{name}: {value}\n" for i in (0, 1) for name, value in lenses[i])
    matrix = "!!opencv-matrix\n  rows: 4\n  cols: 4\n  dt: f\n  data:"
    text += f"IMU.T_b_c1: {matrix}{np.eye(4).ravel().tolist()}\n"
    return text + f"Stereo.T_c1_c2: {matrix}{np.linalg.inv(POSE).ravel().tolist()}\n"


def stella(fisheye):
    """The rectified camera, and each lens with its rotation."""
    camera = {"model": "perspective", "fx": P1[0, 0], "fy": P1[1, 1], "cx": P1[0, 2], "cy": P1[1, 2], "k1": 0}
    camera |= {"cols": SIZE.width, "rows": SIZE.height, "focal_x_baseline": -P2[0, 3]}
    lenses = {"model": "fisheye"} if fisheye else {}
    for eye, *matrices in zip(("left", "right"), K, D, (R1, R2), strict=True):
        lenses |= {f"{name}_{eye}": matrix.ravel().tolist() for name, matrix in zip("KDR", matrices, strict=True)}
    sections = {"Camera": camera, "StereoRectifier": lenses}
    return "".join(f"{section}.{key}: {value}\n" for section in sections for key, value in sections[section].items())


def dsec():
    """Event cameras 0 and 3 stand outside frame cameras 1 and 2. Each is listed raw and rectified."""
    beside = np.eye(4) - 0.04 * np.eye(4, k=3)
    poses, cameras = (None, beside, POSE, beside), {}
    for i, (eye, size) in enumerate(((0, [640, 480]), (0, list(SIZE)), (1, list(SIZE)), (1, [640, 480]))):
        both = {"camera_location": ("left", "right")[eye], "resolution": size}
        raw = {"camera_matrix": pinhole(eye)["intrinsics"], "distortion_coeffs": D[eye].tolist()}
        raw |= {"distortion_model": "radtan"} | ({"T_cn_cnm1": poses[i].tolist()} if i else {})
        cameras[f"cam{i}"] = both | raw
        cameras[f"camRect{i}"] = both | {"camera_matrix": P1[[0, 1, 0, 1], [0, 1, 2, 2]].tolist()}
    extrinsics = {f"T_{i}{i - 1}": poses[i].tolist() for i in (1, 2, 3)}
    extrinsics |= {"R_rect1": R1.tolist(), "R_rect2": R2.tolist()}
    return yaml.safe_dump({"intrinsics": cameras, "extrinsics": extrinsics})


def okvis(to_body):
    cameras = [
        {"T_SC": to_body[i].ravel().tolist(), "image_dimension": list(SIZE), "distortion_type": "radialtangential"}
        | {"focal_length": pinhole(i)["intrinsics"][:2], "principal_point": pinhole(i)["intrinsics"][2:]}
        | {"distortion_coefficients": D[i].tolist()}
        for i in (0, 1)
    ]
    return "%YAML:1.0\n" + yaml.safe_dump({"cameras": cameras, "imu_params": {"T_BS": np.eye(4).ravel().tolist()}})


def vins_lens(eye):
    projection = dict(zip(("fx", "fy", "cx", "cy"), pinhole(eye)["intrinsics"], strict=True))
    distortion = dict(zip(("k1", "k2", "p1", "p2"), D[eye].tolist(), strict=True))
    fields = {"model_type": "PINHOLE", "image_width": SIZE.width, "image_height": SIZE.height}
    return yaml.safe_dump(fields | {"projection_parameters": projection, "distortion_parameters": distortion})


def texts():
    """For each format, the contents of its files."""
    r1, r2, p1, p2 = R1, R2, P1, P2
    arrays = {"K1": K[0], "D1": D[0], "K2": K[1], "D2": D[1], "R": R, "T": T}
    lists = {name: array.tolist() for name, array in arrays.items()}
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
        "opencv json": ["// by OpenCV\n" + storage(".json", **arrays)],
        **{
            f"opencv base64 {kind}": [storage(kind, cv2.FILE_STORAGE_BASE64, **arrays | {"T": T.astype(np.float32)})]
            for kind in (".yml", ".xml", ".json")
        },
        "opencv, other names": [storage(".yml", mtx1=K[0], dist1=D[0], mtx2=K[1], dist2=D[1], R_matrix=R, T_stereo=T)],
        "opencv with tables": [storage(".yml", **arrays, map1=np.full((200, 300), 0.1), roi1=[0.0, 0, 9, 9])],
        "opencv, a file a camera": [storage(".yml", K=K[0], D=D[0]), storage(".yml", K=K[1], D=D[1], R=R, T=T)],
        "json": [json.dumps(lists | {"image_size": SIZE[::-1]}, indent="\t")],
        "json nested": [
            json.dumps(
                {
                    eye: {"camera_matrix": lists[f"K{i}"], "dist_coeffs": [lists[f"D{i}"]]}
                    for i, eye in ((1, "left"), (2, "right"))
                }
                | {"stereo": {"rotation": lists["R"], "translation": lists["T"]}, "board": {"width": 9, "height": 6}}
            )
        ],
        "pyyaml": [yaml.safe_dump(lists | {"width": 672, "height": 376})],
        "pyyaml of arrays": [yaml.dump(arrays | {"K1": np.asfortranarray(K[0]), "size": tuple(SIZE)})],
        "npz": [npz(**arrays, map1=np.zeros((376, 672)), notes=np.array([{}]))],
        "npz rectified": [npz(mtxL=K[0], distL=D[0], mtxR=K[1], distR=D[1], R1=r1, R2=r2, P1=p1, P2=p2)],
        "orb-slam 2": [
            "%YAML:1.0\nCamera.fx: 1.0\nCamera.k1: 0.0\nCamera.bf: 2.0\n"
            + "".join(
                f"{eye}.{name}: !!opencv-matrix\n   data:{np.ravel(matrix).tolist()}\n"
                for eye, *matrices in (("LEFT", K[0], D[0], r1, p1), ("RIGHT", K[1], D[1], r2, p2))
                for name, matrix in zip("KDRP", matrices, strict=True)
            )
        ],
        "orb-slam 3": [orb_slam("PinHole", ("k1", "k2", "p1", "p2"))],
        "orb-slam 3 fisheye": [orb_slam("KannalaBrandt8", ("k1", "k2", "k3", "k4"))],
        "zed fisheye": [
            storage(".yml", K_LEFT=K[0], D_LEFT_FE=D[0], K_RIGHT=K[1], D_RIGHT_FE=D[1], R=TURN, T=1e3 * T, Size=SIZE)
        ],
        "ros ost": [ost(0) + ost(1)],
        "ros dump": [(yaml.safe_dump(camera_info(i, roi={"width": 0, "height": 0})) + "---\n") * 6 for i in (0, 1)],
        "ros dump with a loss": [
            "A message was lost!!!\n\ttotal count change:1\n\ttotal count: 1---\n" + yaml.safe_dump(camera_info(i))
            for i in (0, 1)
        ],
        "kalibr in capitals": [kalibr(camera_model="PINHOLE", distortion_model="RadTan")],
        "kalibr with no model": [kalibr().replace("camera_model", "note")],
        "ros": [ros(1, r2, p2), ros(0, r1, p1)],
        "kalibr": ["%YAML:1.0\n" + kalibr()],
        "kalibr fisheye": [kalibr(distortion_model="equidistant")],
        "kalibr cam_imu": [kalibr(*({"T_cam_imu": np.linalg.inv(pose).tolist()} for pose in to_body))],
        "kalibr imu_cam": [kalibr(*({"T_imu_cam": pose.tolist()} for pose in to_body))],
        "euroc": [
            yaml.safe_dump(pinhole(i, distortion_coefficients=D[i].tolist(), T_BS=data(to_body[i]))) for i in (0, 1)
        ],
        "stella": [stella(False)],
        "stella fisheye": [stella(True)],
        "dsec": [dsec()],
        "okvis": [okvis(to_body)],
        "vins": [vins_lens(0), vins_lens(1), storage(".yml", body_T_cam0=to_body[0], body_T_cam1=to_body[1])],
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
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return paths


def distance(pair, projections):
    """Of the blob that both views show, once their rows are seen to agree."""
    y, x = np.indices(pair.left.shape[:2])
    (left, row), (right, other_row) = (
        [np.average(at, weights=view[..., 0]) for at in (x, y)] for view in pair.stacked()
    )
    assert abs(row - other_row) < 0.2
    depth = -projections[1][0, 3] / (left - right)
    return np.linalg.norm(np.linalg.solve(projections[0][:, :3], (left, row, 1)) * depth)
