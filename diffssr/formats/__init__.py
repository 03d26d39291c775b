"""What is stored, and the one place that tells what a path is."""
