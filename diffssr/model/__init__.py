"""DIFFSSR in PyTorch. Networks take float [2B, 3, H, W] in [0, 1]: B left views, then their right views."""
