"""Modules that compute what the model's own do, in the form that TensorRT fuses."""
