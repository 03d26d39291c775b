"""`deploy_bundle`: export, calibrate, build where possible, verify and report, into one folder."""

from __future__ import annotations

import logging
from dataclasses import asdict, dataclass
from pathlib import Path

from diffssr.calibration.ranges import Method
from diffssr.calibration.run import calibrate_onnx
from diffssr.calibration.selection import Selection
from diffssr.core.errors import CheckError, DiffssrError
from diffssr.core.files import PathLike, atomic_folder
from diffssr.core.pair import Size, StereoPair, fill
from diffssr.data.footage import Footage
from diffssr.deploy.cost import Cost, inspect_graph, live_advice
from diffssr.deploy.report import write_report
from diffssr.deploy.verify import open_graph, pytorch_cases, verify_bundle
from diffssr.engines import builder, cache, library
from diffssr.evaluation.parity import Case, Parity
from diffssr.export.run import exported
from diffssr.formats import bundle as bundles
from diffssr.formats.graph import GraphSpec, read_graph_spec
from diffssr.formats.reference import Reference, output_crops
from diffssr.formats.shipped import DEFAULT_MODEL
from diffssr.graphs.structure import write_graph
from diffssr.model.checkpoint import Checkpoint
from diffssr.model.runner import TorchRunner
from diffssr.model.weights import open_weights
from diffssr.rig.rectifier import RigFiles

log = logging.getLogger(__name__)

TILE = Size(251, 149)  # primes, so that the reference's repeats never line up with a window or a strip


@dataclass(frozen=True)
class Deployment:
    bundle: Path
    checks: list[Parity]
    costs: dict[str, Cost]
    int8: Selection | None
    warnings: list[str]


def deploy_bundle(
    model: PathLike = DEFAULT_MODEL,
    *,
    size: str | tuple[int, int],
    output: PathLike,
    int8: bool = False,
    data: PathLike | None = None,
    method: Method = "percentile",
    strip: int | None = None,
    rig: RigFiles = (),
    sm: int | None = None,
    unfused: bool | None = None,
) -> Deployment:
    """Make a bundle for views of `size`. If a graph fails its check, CheckError is raised and nothing is written.

    `data` is checked on, and calibrates `int8`. `sm` also compiles an engine for that desktop GPU. `unfused` adds
    the unfused graph as a device's way out; by default compact networks get it, as theirs exports in seconds.
    """
    size, output = Size.of(size), Path(output)
    if int8 and data is None:
        raise DiffssrError("INT8 needs pictures to calibrate on. Give --data with pairs or a video from your camera.")
    _refuse_foreign(output)
    footage = None if data is None else Footage(data, rig)
    target = None if sm is None else library.absent_target(sm)
    weights = open_weights(model, "deploy", strip)
    with atomic_folder(output) as folder:
        graphs = write_graphs(folder, weights, size, unfused)
        selection = None
        if int8 and data is not None:
            selection = calibrate_onnx(folder / "fp16.onnx", data, folder / "int8.onnx", method=method, rig=rig)
            graphs["int8"] = read_graph_spec(folder / "int8.onnx")
        log.info("Comparing with PyTorch.")
        cases = pytorch_cases(weights, graphs["fp16"], footage)
        write_reference(folder, weights, graphs, _tile(cases))
        if target:
            builder.build(folder / "fp16.onnx", folder / "fp16.engine", target)
        bundle = bundles.read_bundle(folder)
        checks = verify_bundle(bundle, cases)
        warnings = _judge(checks)
        costs: dict[str, Cost] = {
            name: inspect_graph(folder, variant=name) for name in ("fp16", "int8") if name in graphs
        }
        warnings += filter(None, [live_advice(costs["fp16"])])
        latencies = {}
        if cause := library.why_no_engine():
            warnings.append(f"No engine ran, as {cause}. The device builds and checks its own on first use.")
        else:
            ran = (name for name in graphs if any(c.name == f"{name} engine" and c.psnr for c in checks))
            latencies = {name: cache.checked_engine(bundle, name).info.latency_ms for name in ran}
            if any(check.name.endswith(" engine") and check.status == "passed" for check in checks):
                log.info("This machine will use the %s engine.", cache.best_engine(bundle).variant)
        notes = {"checks": [asdict(check) for check in checks], "warnings": warnings, "latency_ms": latencies}
        bundles.write_manifest(folder, graphs, notes)
        write_report(bundle, cases[0][0], checks, costs, latencies, selection, warnings)
    return Deployment(output, checks, costs, selection, warnings)


def write_graphs(folder: Path, weights: Checkpoint, size: Size, unfused: bool | None) -> dict[str, GraphSpec]:
    log.info("Exporting %s at %s.", weights.origin.model, size)
    made = {"fp16": exported(weights, size)}
    if unfused or (unfused is None and weights.network.light):
        try:
            made["unfused"] = exported(weights, size, fused=False)
        except DiffssrError as error:
            if unfused:
                raise
            log.warning("The bundle gets no unfused graph. For that one: %s", error)
    for name, graph in made.items():
        write_graph(folder / f"{name}.onnx", *graph)
    return {name: spec for name, (_, spec) in made.items()}


def write_reference(folder: Path, weights: Checkpoint, graphs: dict[str, GraphSpec], tile: StereoPair) -> None:
    """Store the outputs that a device will expect, and seal the folder as a bundle."""
    pair = fill(tile, graphs["fp16"].size)
    outputs = {"pytorch": output_crops(TorchRunner(weights.network, "cpu")(pair))}
    if "int8" in graphs:
        with open_graph(folder / "int8.onnx") as runner:
            outputs["int8"] = output_crops(runner(pair))
    Reference(tile, outputs).save(folder / bundles.REFERENCE)
    bundles.write_manifest(folder, graphs, {})


def _tile(cases: list[list[Case]]) -> StereoPair:
    return cases[0][0].lr.crop(0, 0, *TILE)


def _judge(checks: list[Parity]) -> list[str]:
    """A failed graph is fatal. A failed engine is this machine's fault, and the bundle has others."""
    failures = {
        check.name: f"{check.name} failed: {'; '.join(check.reasons)}." for check in checks if check.status == "failed"
    }
    if fatal := [text for name, text in failures.items() if name.endswith(".onnx")]:
        remedy = (
            "Deploy without --int8, or with more varied --data."
            if list(failures) == ["int8.onnx"]
            else "Export with --precision fp32."
        )
        raise CheckError(f"{' '.join(fatal)} No bundle was written. {remedy}")
    return list(failures.values())


def _refuse_foreign(output: Path) -> None:
    """A bundle replaces an earlier one, and nothing else."""
    ours = {bundles.MANIFEST, bundles.REFERENCE, bundles.REPORT}
    ours |= {name + suffix for name in bundles.VARIANTS for suffix in (".onnx", ".engine", ".engine.json")}
    names = {path.name for path in output.iterdir()} if output.is_dir() else set()
    sealed = bundles.MANIFEST in names and b"diffssr-bundle" in (output / bundles.MANIFEST).read_bytes()
    if output.is_file() or names - ours or (names and not sealed):
        raise DiffssrError(
            f"{output} holds files that are not a bundle's, and they would be lost. Choose a new folder."
        )
