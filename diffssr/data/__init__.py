"""Where stereo pairs come from: folders, videos, and the benchmark's resize."""
