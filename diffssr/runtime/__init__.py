"""From a name or a path to a Runner that takes pairs of any size."""
