"""Camera geometry: reading rig files, rectifying, checking the result, and making a rig from a checkerboard."""
