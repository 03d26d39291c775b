"""Building, caching, checking and running TensorRT engines. Needs neither torch nor onnx."""
