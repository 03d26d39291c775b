"""Building, caching, checking and running TensorRT engines. Needs no torch."""
