"""ros2 launch scripts/diffssr.launch.py [left:=TOPIC right:=TOPIC | source:=csi] [rig:=FILE] [params_file:=FILE]"""

import os
import shutil
from pathlib import Path
from typing import Any

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch_ros.actions import Node

ARGUMENTS = {
    "left": "The left image topic. By default left/image_raw.",
    "right": "The right image topic, or the same one if it holds both views. By default right/image_raw.",
    "source": "In place of topics: csi, usb, a URL or a bag.",
    "model": "A shipped name or a bundle. By default the best camera model that keeps up.",
    "rig": "A rig file, in place of the CameraInfo topics.",
    "namespace": "The node's namespace.",
    "params_file": "A YAML file of parameters: any option of `diffssr ros`.",
}


def executable() -> str:
    """diffssr is no ROS package: it is on the PATH, or in this checkout's venv."""
    venvs = (str(Path(__file__).resolve().parents[1] / name / "bin") for name in (".venv-device", ".venv"))
    return shutil.which("diffssr", path=os.pathsep.join([*os.get_exec_path(), *venvs])) or "diffssr"


def node(context: Any) -> list[Any]:
    given = {name: value for name in ARGUMENTS if (value := context.launch_configurations[name])}
    flags = [f"--{name}={given[name]}" for name in ("model", "rig") if name in given]
    if "left" in given or "right" in given:
        flags += ["--topics", *(given.get(eye, f"{eye}/image_raw") for eye in ("left", "right"))]
    return [
        Node(
            executable=executable(),
            name="diffssr",
            namespace=given.get("namespace"),
            arguments=["ros", *filter(None, [given.get("source")]), *flags],
            parameters=[*filter(None, [given.get("params_file")])],
            output="screen",
        )
    ]


def generate_launch_description() -> Any:
    declared = [DeclareLaunchArgument(name, default_value="", description=text) for name, text in ARGUMENTS.items()]
    return LaunchDescription([*declared, OpaqueFunction(function=node)])
