"""Remakes the graphs that the wheel carries. Run it whenever shipped weights or the exporter change."""

from __future__ import annotations

import sys

from diffssr.export.run import free_graph
from diffssr.formats import shipped
from diffssr.graphs.structure import write_graph
from diffssr.model import checkpoint


def main() -> None:
    for name in sys.argv[1:] or shipped.checkpoints():
        write_graph(shipped.checkpoints()[name].with_suffix(".onnx"), *free_graph(checkpoint.load(name)))


if __name__ == "__main__":
    main()
