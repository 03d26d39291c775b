"""The rig that a bundle carries: to its record, and back."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Size
from diffssr.formats.bundle import MANIFEST
from diffssr.formats.camera import CameraRecord, EyeRecord, RigRecord
from diffssr.rig.geometry import Eye, Geometry, Lens, Remark
from diffssr.rig.plan import Plan
from diffssr.rig.rig import Cameras, Rig


def camera_record(plan: Plan, *, grey: bool = False) -> CameraRecord:
    return CameraRecord(plan.raw, _rig_record(plan.whole) if plan.whole else None, plan.roi, plan.resize, grey)


def stored_rig(camera: CameraRecord, folder: Path) -> Rig:
    size, record = Size(*camera.size), camera.rig

    def geometry(raw: Size) -> Geometry:
        assert record
        if raw != size:
            raise DiffssrError(
                f"The rig in {folder} is for views of {size}, and these are {raw}. "
                f"Give their own rig as --rig. If they are rectified already, give {folder / 'fp16.onnx'} as the model."
            )
        remark = Remark(*record.remark) if record.remark else None
        return Geometry(_eye(record.left), _eye(record.right), Size(*record.size), record.metric, record.warps, remark)

    rig = Rig(Cameras(geometry, is_default=True), (folder / MANIFEST,)) if record else Rig()
    return rig.framed(camera.roi, camera.resize)


def _rig_record(geometry: Geometry) -> RigRecord:
    remark = (geometry.remark.level, geometry.remark.text) if geometry.remark else None
    left, right = map(_eye_record, geometry.cameras)
    return RigRecord(left, right, geometry.size, bool(geometry.metric), bool(geometry.warps), remark)


def _eye_record(eye: Eye) -> EyeRecord:
    return EyeRecord(
        matrix=eye.lens.matrix.ravel().tolist(),
        distortion=eye.lens.distortion.ravel().tolist(),
        fisheye=bool(eye.lens.fisheye),
        rotation=eye.rotation.ravel().tolist(),
        projection=eye.projection.ravel().tolist(),
        turned=None if eye.turned is None else eye.turned.ravel().tolist(),
    )


def _eye(record: EyeRecord) -> Eye:
    lens = Lens(np.reshape(record.matrix, (3, 3)), np.array(record.distortion), record.fisheye)
    turned = None if record.turned is None else np.reshape(record.turned, (3, 3))
    return Eye(lens, np.reshape(record.rotation, (3, 3)), np.reshape(record.projection, (3, 4)), turned)
