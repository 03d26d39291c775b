"""A real RTSP server on loopback, for the system's Python. It takes a port, or 0, and prints the one it got."""

import sys

import gi

gi.require_version("Gst", "1.0")
gi.require_version("GstRtspServer", "1.0")
from gi.repository import GLib, Gst, GstRtspServer  # noqa: E402

Gst.init(None)
factory = GstRtspServer.RTSPMediaFactory()
factory.set_launch(
    "videotestsrc is-live=true pattern=red ! video/x-raw,format=I420,width=128,height=48,framerate=30/1 ! "
    "x264enc tune=zerolatency key-int-max=5 ! rtph264pay name=pay0 config-interval=-1"
)
server = GstRtspServer.RTSPServer(address="127.0.0.1", service=sys.argv[1])
server.get_mount_points().add_factory("/stereo", factory)
server.attach(None)
print(server.get_bound_port(), flush=True)
GLib.MainLoop().run()
