"""Scoring any Runner by the stereo benchmarks' protocol."""
