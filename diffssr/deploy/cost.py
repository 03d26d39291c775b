"""`inspect_graph`: what a graph costs once compiled, and the bounds on latency that follow."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from diffssr.core.errors import DiffssrError, needs_host
from diffssr.core.files import PathLike
from diffssr.engines import library
from diffssr.engines.plan import compile_plan
from diffssr.formats.artifacts import Kind, kind_of
from diffssr.formats.bundle import read_bundle

# Dense FP16 operations and bytes a second, in the top power mode.
BOARDS = {"Orin Nano 8GB Super": (17e12, 102e9), "Orin NX 16GB Super": (19e12, 102e9), "AGX Orin 64GB": (43e12, 205e9)}
LIVE_BOARD, LIVE_MS = "Orin Nano 8GB Super", 1000 / 30


@dataclass(frozen=True)
class Cost:
    """Nothing here is a measured speed. A figure is None where the tool for it is not installed."""

    method: str
    traffic_mb: float
    activation_mb: float
    gflop: float
    floor_ms: dict[str, float]  # on each board: the larger of traffic / bandwidth and arithmetic / peak
    kernels: int | None = None
    fused_attention: int | None = None
    loose_softmax: int | None = None
    kernel_mb: list[tuple[str, float]] = field(default_factory=list, repr=False)


def inspect_graph(graph: PathLike, *, variant: str = "fp16") -> Cost:
    """The cost of an ONNX file, or of one of a bundle's graphs. It takes the `rtx` extra to count kernels."""
    kind = kind_of(graph)
    if kind not in (Kind.GRAPH, Kind.BUNDLE):
        raise DiffssrError(f"{graph} is not an .onnx or a bundle. Export it first, with --untrained for a preset.")
    path = read_bundle(graph).graph_path(variant) if kind is Kind.BUNDLE else Path(graph)
    with needs_host("Costing a graph"):
        from diffssr.graphs import cost
        from diffssr.graphs.structure import Structure, read_graph
    model, spec = read_graph(path)
    structure = Structure(model)
    flop = cost.flop(structure)

    def floors(traffic: int) -> dict[str, float]:
        return {
            name: round(1e3 * max(flop / peak, traffic / bandwidth), 2) for name, (peak, bandwidth) in BOARDS.items()
        }

    if not library.installed(library.RTX):
        traffic = cost.least_traffic(structure)
        method = "estimated from the convolutions and matrix products; the `rtx` extra gives the compiled cost"
        return Cost(method, traffic / 1e6, spec.activation_bytes / 1e6, flop / 1e9, floors(traffic))
    plan = compile_plan(path)
    traffic = sum(size for _, size in plan.kernels)
    method = f"compiled by TensorRT-RTX {library.version(library.RTX)} for sm 86, not run"
    if spec.precision == "int8":
        method += "; this compiler does not fuse INT8, so it overstates what a Jetson's TensorRT would move"
    return Cost(
        method,
        traffic / 1e6,
        plan.activation_bytes / 1e6,
        flop / 1e9,
        floors(traffic),
        kernels=len(plan.kernels),
        fused_attention=plan.fused_attention,
        loose_softmax=plan.count("Exp.*Sum"),
        kernel_mb=[(name, size / 1e6) for name, size in plan.kernels],
    )


def live_advice(cost: Cost) -> str | None:
    """A warning if the floor alone rules out 30 pairs a second."""
    if (floor := cost.floor_ms[LIVE_BOARD]) <= LIVE_MS:
        return None
    return (
        f"Too heavy to run live at this size: a pair takes at least {floor:.0f} ms on an {LIVE_BOARD}, and 30 a second "
        f"allow {LIVE_MS:.0f}. It serves for stills and footage. For a live feed, take an rt model or a smaller --size."
    )
