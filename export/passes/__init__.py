"""Exact rewrites for any ONNX graph."""
