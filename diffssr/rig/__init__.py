"""RigCamera geometry: reading rig files, rectifying, checking the result, and calibrating from a checkerboard."""
