"""A network's graph at a given size, to cost, time or test."""

from __future__ import annotations

import logging
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from diffssr.core.errors import DiffssrError, needs_host
from diffssr.core.pair import Size
from diffssr.formats import shipped
from diffssr.formats.artifacts import Model, is_foreign, name_of, spec_of
from diffssr.formats.graph import Precision
from diffssr.graphs.pinning import pinned
from diffssr.graphs.structure import write_graph
from diffssr.model.weights import open_weights

if TYPE_CHECKING:
    from diffssr.model.checkpoint import Checkpoint

log = logging.getLogger(__name__)

DEFAULT_SIZE = Size(640, 360)


class GraphMaker:
    """A shipped name's graph is pinned as a device pins it, with no torch. Any other network is traced."""

    def __init__(self, model: Model, strip: int | None = None) -> None:
        self._model, self._strip = model, strip
        named = isinstance(model, str) and not is_foreign(model)
        self.prebuilt = shipped.graph(str(model)) if named and strip is None else None
        self._untrained = named and model not in shipped.checkpoints() and not Path(str(model)).exists()

    @cached_property
    def weights(self) -> Checkpoint:
        """A preset that has none gets random ones, which cost the same."""
        if not self._untrained:
            return open_weights(self._model, f"Tracing {name_of(self._model)}", self._strip)
        with needs_host(f"Tracing {self._model}"):
            from diffssr.model.checkpoint import untrained
        return untrained(str(self._model), self._strip)

    def size(self, asked: str | tuple[int, int] | None) -> Size:
        """Another tool's graph may take only one."""
        if asked is not None:
            return Size.of(asked)
        return (is_foreign(self._model) and self.weights.network.fixed_size) or DEFAULT_SIZE

    def write(
        self, path: Path, size: Size, precision: Precision = "fp16", *, fused: bool = True, grids: bool = False
    ) -> Path:
        if self.prebuilt and precision == "fp16":
            write_graph(path, *pinned(self.prebuilt, size, grids=grids, fused=fused))
            return path
        weights = self.weights
        from diffssr.export.run import exported

        log.info("Exporting %s at %s.", name_of(self._model), size)
        write_graph(path, *exported(weights, size, precision, fused=fused, grids=grids))
        return path


def exported_size(artifact: Path, size: str | tuple[int, int] | None, strip: int | None = None) -> Size:
    """Of a graph, an engine or a bundle, for which the options of an export come too late."""
    spec = spec_of(artifact)
    if size is not None and Size.of(size) != spec.size:
        raise DiffssrError(f"{artifact} takes {spec.size}. Leave out --size, or give its checkpoint.")
    if strip not in (None, spec.origin.strip):
        raise DiffssrError(f"{artifact} is already exported. Leave out --strip, or give its checkpoint.")
    return spec.size
