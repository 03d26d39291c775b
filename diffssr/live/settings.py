"""Moved to `diffssr.data.capture`."""

from diffssr.data.capture import Capture as Capture
from diffssr.data.capture import WhiteBalance as WhiteBalance
