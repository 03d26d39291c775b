"""INT8: Q/DQ pairs over an FP16 graph, with ranges measured on the user's pictures."""
