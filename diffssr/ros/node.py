"""All that touches rclpy, in the calls that Humble and Jazzy share. Messages cross it as bytes."""

from __future__ import annotations

import os
import shutil
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from diffssr.core.errors import DiffssrError
from diffssr.ros.serialising import COMPRESSED, IMAGE, INFO
from diffssr.ros.topics import NODE

DIAGNOSTICS = "diagnostic_msgs/msg/DiagnosticArray"
MODULES = ("duration", "executors", "parameter", "qos", "signals", "subscription")
DEPTH = 3  # messages that a topic holds: enough to keep the eyes in step, and too few to fall behind
TICK, FAREWELL = 0.25, 1.0  # seconds
PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE", "FASTDDS_BUILTIN_TRANSPORTS")
SHARED_MEMORY, ROOM = Path("/dev/shm"), 128 * 2**20  # four times what our profile takes


class Delivery(NamedTuple):
    data: bytes
    kind: str
    topic: str
    arrived: int  # Unix time in nanoseconds


Listener = Callable[[Delivery], None]


def _class(kind: str) -> Any:
    module, _, name = kind.replace("/", ".").rpartition(".")
    return getattr(import_module(module), name)


def _rclpy() -> Any:
    try:
        for module in MODULES:
            import_module(f"rclpy.{module}")
        for kind in (IMAGE, DIAGNOSTICS):
            _class(kind)
    except ImportError as error:
        raise DiffssrError(
            f"The node needs ROS 2, whose {error.name or 'rclpy'} does not import. "
            "Run `source /opt/ros/humble/setup.bash` (or jazzy), with diffssr installed on the Python that ROS uses: "
            "/usr/bin/python3. Bags need no ROS."
        ) from error
    return import_module("rclpy")


def _widen_shared_memory() -> None:
    """Fast DDS's own 512 kB overflow with every picture, which is then sent again and again, or lost.

    A user's own profile is left in force. So is the default in a container that has little shared memory.
    """
    own = any(map(os.environ.get, PROFILE_VARIABLES)) or any(Path().glob("DEFAULT_FAST*_PROFILES.xml"))
    if not own and SHARED_MEMORY.is_dir() and shutil.disk_usage(SHARED_MEMORY).free >= ROOM:
        os.environ[PROFILE_VARIABLES[0]] = str(Path(__file__).with_name("fastdds.xml"))


@contextmanager
def _refused(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # rclpy's errors have no common base
        cause = " ".join(str(error).partition(", at ")[0].split())
        raise DiffssrError(f"ROS refused {what} ({cause}). Check the names and the --ros-args.") from error


class RosNode:
    """Call `follow` only from the `tick` of `spinning`, whose thread also calls the listeners."""

    def __init__(self, arguments: Sequence[str] = ()) -> None:
        self._ros = ros = _rclpy()
        _widen_shared_memory()
        context = ros.Context()
        with ExitStack() as opened, _refused("to start"):
            # Its own handlers would shut ROS down on Ctrl-C, before the loop has let go of it.
            ros.init(
                args=[NODE, *arguments], context=context, signal_handler_options=ros.signals.SignalHandlerOptions.NO
            )
            opened.callback(context.try_shutdown)
            self._node = ros.create_node(NODE, context=context)
            opened.callback(self._node.destroy_node)
            self._executor = ros.executors.SingleThreadedExecutor(context=context)
            opened.callback(self._executor.shutdown)
            self._executor.add_node(self._node)
            self.close = opened.pop_all().close
        self.name: str = self._node.get_fully_qualified_name()
        self._publishers: dict[str, Any] = {}
        self._subscriptions: dict[str, tuple[Any, Any]] = {}  # what each matches, and itself
        self._listeners: dict[str, Listener] = {}
        self._showing = False

    def parameters(self) -> dict[str, Any]:
        """Those that the user gave, less ROS's own."""
        # rclpy's public way is to declare them, which would publish a source's password on /parameter_events.
        given = self._node._parameter_overrides
        own = ("use_sim_time", "start_type_description_service", "qos_overrides.")
        return {name: parameter.value for name, parameter in given.items() if not name.startswith(own)}

    def declare(self, values: dict[str, Any], changing: Collection[str]) -> None:
        """Show the settings in force as parameters. All but those in `changing` are read-only."""
        for name, value in values.items():
            describe = _class("rcl_interfaces/msg/ParameterDescriptor")
            about = describe(dynamic_typing=True) if name in changing else describe(read_only=True)
            self._node.declare_parameter(name, value, about, ignore_override=True)

    def on_change(self, apply: Callable[[dict[str, Any]], None]) -> None:
        """`apply` gets the parameters that a client sets. Its DiffssrError refuses them, and is the client's reason."""
        result = _class("rcl_interfaces/msg/SetParametersResult")

        def check(parameters: list[Any]) -> Any:
            try:
                if not self._showing:
                    apply({parameter.name: parameter.value for parameter in parameters})
            except DiffssrError as error:
                return result(successful=False, reason=str(error))
            return result(successful=True)

        self._node.add_on_set_parameters_callback(check)

    def show(self, name: str, value: Any) -> None:
        """Set one of the `changing` parameters from inside. Call it from the `tick` of `spinning`."""
        if self._node.has_parameter(name) and self._node.get_parameter(name).value != value:
            self._showing = True
            self._node.set_parameters([self._ros.parameter.Parameter(name, value=value)])
            self._showing = False

    def resolve(self, topic: str) -> str:
        with _refused(f"the topic {topic!r}"):
            return self._node.resolve_topic_name(topic)

    def is_remapped(self, topic: str) -> bool:
        return self.resolve(topic) != self._node.resolve_topic_name(topic, only_expand=True)

    def published(self, *kinds: str) -> list[str]:
        """The topics of these types that another node publishes."""
        topics = (name for name, types in self._node.get_topic_names_and_types() if set(types) & set(kinds))
        own = {publisher.topic_name for publisher in self._publishers.values()}
        return sorted(name for name in topics if name not in own and self._node.count_publishers(name))

    def follow(self, topic: str, listener: Listener) -> None:
        """Subscribe as the topic's publishers of this moment need: to their type, and with their QoS.

        Best effort would match any, but loses a large picture with any one of its fragments.
        """
        self._listeners[topic], qos = listener, self._ros.qos
        for name in (topic, f"{topic}/compressed"):
            offers = self._node.get_publishers_info_by_topic(name)
            if offers := [offer for offer in offers if offer.topic_type in (IMAGE, COMPRESSED, INFO)]:
                break
        else:
            return
        kind, profiles = offers[0].topic_type, [offer.qos_profile for offer in offers]
        reliable = all(profile.reliability == qos.ReliabilityPolicy.RELIABLE for profile in profiles)
        latched = kind == INFO and all(p.durability == qos.DurabilityPolicy.TRANSIENT_LOCAL for p in profiles)
        matched, subscription = self._subscriptions.get(topic, (None, None))
        if matched == (wanted := (name, kind, reliable, latched)):
            return
        if subscription:
            self._node.destroy_subscription(subscription)
        profile = qos.QoSProfile(
            depth=DEPTH,
            reliability=qos.ReliabilityPolicy.RELIABLE if reliable else qos.ReliabilityPolicy.BEST_EFFORT,
            durability=qos.DurabilityPolicy.TRANSIENT_LOCAL if latched else qos.DurabilityPolicy.VOLATILE,
        )

        def receive(data: bytes, about: dict[str, Any]) -> None:
            # DDS's own time of arrival does not depend on how long Python took to get here.
            self._listeners[topic](Delivery(data, kind, name, about.get("received_timestamp") or time.time_ns()))

        tells_arrival = hasattr(self._ros.subscription.Subscription, "CallbackType")  # Humble does not
        callback = receive if tells_arrival else lambda data: receive(data, {})
        subscription = self._node.create_subscription(_class(kind), name, callback, profile, raw=True)
        self._subscriptions[topic] = wanted, subscription

    def unfollow(self, topic: str) -> None:
        if topic in self._subscriptions:
            self._node.destroy_subscription(self._subscriptions.pop(topic)[1])

    def advertise(self, topic: str, kind: str) -> str:
        """Reliable, which best-effort subscribers take too. Gives the topic's name after remapping."""
        self._publishers[topic] = self._node.create_publisher(_class(kind), topic, DEPTH)
        return self.resolve(topic)

    def publish(self, topic: str, data: bytes) -> None:
        self._publishers[topic].publish(data)

    def flush(self) -> None:
        """Before leaving, which would lose the last pair and the cause of the end."""
        deadline = time.monotonic() + FAREWELL
        for publisher in self._publishers.values():
            left = max(deadline - time.monotonic(), 0)
            publisher.wait_for_all_acked(self._ros.duration.Duration(nanoseconds=int(left * 1e9)))

    def now_ns(self) -> int:
        return self._node.get_clock().now().nanoseconds

    @contextmanager
    def spinning(self, tick: Callable[[], None], fail: Callable[[BaseException], None]) -> Iterator[None]:
        """`tick` goes by the steady clock, as a simulator's can stand still."""
        stop = threading.Event()

        def spin() -> None:
            due = 0.0
            try:
                while not stop.is_set():
                    if time.monotonic() >= due:
                        tick()
                        due = time.monotonic() + TICK
                    self._executor.spin_once(timeout_sec=TICK)
            except BaseException as error:
                fail(error)

        thread = threading.Thread(target=spin, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
