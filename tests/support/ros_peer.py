"""A camera driver and a subscriber in real rclpy, with its own message classes. It takes orders as pickles."""

import array
import pickle
import queue
import sys
import threading
import time

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.srv import GetParameters, SetParameters
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs import msg

QOS = {
    "reliable": QoSProfile(depth=10),
    "best effort": QoSProfile(depth=10, reliability=ReliabilityPolicy.BEST_EFFORT),
    "latched": QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL),
}


def plain(value):
    if hasattr(value, "get_fields_and_field_types"):
        return {name: plain(getattr(value, name)) for name in value.get_fields_and_field_types()}
    return [plain(item) for item in value] if isinstance(value, list) else value


def tell(topic, message):
    pickle.dump((topic, plain(message), time.time_ns()), sys.stdout.buffer)
    sys.stdout.buffer.flush()


class Peer:
    def __init__(self):
        self.node, self.timer, self.publishers = rclpy.create_node("peer"), None, []

    def listen(self, topic, qos):
        kind = DiagnosticArray if topic == "/diagnostics" else msg.CameraInfo if "info" in topic else msg.Image
        self.node.create_subscription(kind, topic, lambda message: tell(topic, message), QOS[qos])

    def stop(self):
        if self.timer:
            self.node.destroy_timer(self.timer)
        for publisher, *_ in self.publishers:
            self.node.destroy_publisher(publisher)
        self.timer, self.publishers = None, []

    def film(self, topics, start, step):
        """Send each (topic, type, fields, frame, skew, qos) every `step`, stamped from `start`, or now, or all 0."""
        self.stop()
        for topic, kind, fields, frame, skew, qos in topics:
            fields = {name: array.array("B", v) if name == "data" else v for name, v in fields.items()}
            message = getattr(msg, kind)(**fields)
            message.header.frame_id = frame
            self.publishers.append((self.node.create_publisher(type(message), topic, QOS[qos]), message, skew, qos))
        counter = iter(range(10**9))

        def send():
            i = next(counter)
            ns = time.time_ns() if start is None else start and start + i * step
            for publisher, message, skew, qos in self.publishers:
                message.header.stamp.sec, message.header.stamp.nanosec = divmod(ns + skew, 10**9)
                if qos != "latched" or i == 0:
                    publisher.publish(message)

        self.timer = self.node.create_timer(step / 1e9, send)

    def parameters(self, node, names, changes):
        """Read some, and then try each (name, value) of the changes."""
        changes = [Parameter(name, value=value).to_parameter_msg() for name, value in changes]
        for name, kind, fields in (
            ("get", GetParameters, {"names": names}),
            ("set", SetParameters, {"parameters": changes}),
        ):
            client = self.node.create_client(kind, f"{node}/{name}_parameters")
            client.wait_for_service()
            while not (future := client.call_async(kind.Request(**fields))).done():  # an early reply can be lost
                rclpy.spin_until_future_complete(self.node, future, timeout_sec=2)
                if future.done():
                    break
            tell(name, future.result())


def read(orders):
    try:
        while True:
            orders.put(pickle.load(sys.stdin.buffer))
    except EOFError:
        orders.put(None)


def main():
    rclpy.init()
    peer, orders = Peer(), queue.Queue()
    threading.Thread(target=read, args=(orders,), daemon=True).start()
    while True:
        rclpy.spin_once(peer.node, timeout_sec=0.1)
        while not orders.empty():
            if (order := orders.get()) is None:
                peer.node.destroy_node()
                return rclpy.shutdown()
            getattr(peer, order[0])(*order[1:])


if __name__ == "__main__":
    main()
