"""From a checkpoint to a static ONNX graph. The rewrites that make a network fast live here, and are exact."""
