"""The CPU time that the node spends on a pair of 848x480 views, with a model that costs nothing.

python -m tests.benchmarks.ros [ANOTHER_CHECKOUT]

A subscriber in another process takes both pictures, over loopback. It needs the environment that `.ci/ros` makes.
"""

import os
import select
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from subprocess import PIPE

ROOT = Path(__file__).parents[2]
PYTHON = ROOT / ".venv-ros/bin/python"
FRAMES, WARM_UP, FPS = 70, 20, 10


def subscribe():
    import rclpy
    from sensor_msgs.msg import Image

    rclpy.init()
    node, got = rclpy.create_node("subscriber"), []
    for eye in ("left", "right"):
        node.create_subscription(Image, f"/diffssr/{eye}/image_rect", lambda data: got.append(len(data)), 3, raw=True)
    while not select.select([sys.stdin], [], [], 0)[0]:  # until its input is closed
        rclpy.spin_once(node, timeout_sec=0.2)
    print(len(got) // 2)


def cpu_ms():
    """Of the thread that publishes, and of the threads in which DDS sends again what was lost."""
    others = {thread.native_id for thread in threading.enumerate()} - {threading.get_native_id()}
    tasks = [task for task in Path("/proc/self/task").iterdir() if int(task.name) not in others]
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e6


def publish(channels):
    import cv2
    import numpy as np

    from diffssr import Capture, StereoPair
    from diffssr.live import ros_node
    from diffssr.ros.node import RosNode

    cv2.setNumThreads(1)  # or the threads of the rig's check would count as DDS's
    shape = (960, 1696, 3)[: 3 if channels == "3" else 2]
    large = StereoPair(*np.random.default_rng(0).integers(0, 256, (2, *shape), np.uint8))
    small = large.crop(0, 0, 848, 480)

    class Free:
        backend, scale, size = "free", 2, None

        def __call__(self, pair):
            return large

        def close(self):
            pass

    spent, stamped = [], ros_node._stamped

    def timed(stream):
        for i, item in enumerate(stamped(stream)):
            if i in (WARM_UP, FRAMES - 10):
                spent.append(cpu_ms())
            yield item

    ros_node._stamped = timed
    ros_node.run_node(RosNode(), [small] * FRAMES, capture=Capture(fps=FPS), model=Free())
    print((spent[1] - spent[0]) / (FRAMES - 10 - WARM_UP))


def measure(tree, channels, folder):
    foreign = ("ROS_", "RMW_", "FASTRTPS_", "FASTDDS_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    env |= {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST", "ROS_DOMAIN_ID": "17", "ROS_LOG_DIR": folder}
    env["PYTHONPATH"] = str(tree)
    with subprocess.Popen([PYTHON, __file__, "subscribe"], env=env, stdin=PIPE, stdout=PIPE, text=True) as other:
        spent = subprocess.check_output([PYTHON, __file__, "publish", str(channels)], env=env)
        return float(spent), int(other.communicate()[0])


if __name__ == "__main__":
    if sys.argv[1:2] == ["subscribe"]:
        subscribe()
    elif sys.argv[1:2] == ["publish"]:
        publish(sys.argv[2])
    else:
        with tempfile.TemporaryDirectory() as logs:
            for tree, channels in [*((Path(other).resolve(), 3) for other in sys.argv[1:]), (ROOT, 3), (ROOT, 1)]:
                ms, received = measure(tree, channels, logs)
                print(f"{tree}, {channels} channel(s): {ms:.1f} ms a pair; {received} of {FRAMES} pairs received")
