"""`deploy_bundle`: export, calibrate, build where possible, verify and report, into one folder."""

from __future__ import annotations

import logging
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from diffssr.calibration.int8 import check_calibration, to_int8
from diffssr.calibration.ranges import Method
from diffssr.calibration.run import proxy
from diffssr.calibration.selection import Selection
from diffssr.core.errors import CheckError, DiffssrError
from diffssr.core.files import PathLike, atomic_folder
from diffssr.core.pair import Size
from diffssr.data.capture import Capture
from diffssr.deploy.cost import Cost, inspect_graph, live_advice
from diffssr.deploy.report import write_report
from diffssr.deploy.triton import check_repository, write_repository
from diffssr.deploy.verify import footage_of, pytorch_cases, verify_bundle
from diffssr.engines import builder, cache, library
from diffssr.evaluation.parity import Parity
from diffssr.evaluation.reference import make_reference
from diffssr.export.run import exported
from diffssr.formats import bundle as bundles
from diffssr.formats.artifacts import Model
from diffssr.formats.shipped import DEFAULT_MODEL
from diffssr.graphs.bands import finished
from diffssr.graphs.structure import write_graph
from diffssr.model.weights import in_pytorch, open_weights
from diffssr.rig.grids import Patch, raw_geometry, work_size
from diffssr.rig.rectifier import Rectifier, RigFiles, RoiLike, SizeLike
from diffssr.runtime.denoise import check_denoise, served_level

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Deployment:
    bundle: Path
    checks: list[Parity]
    costs: dict[str, Cost]
    int8: Selection | None
    warnings: list[str]


def deploy_bundle(
    model: Model = DEFAULT_MODEL,
    *,
    size: SizeLike,
    output: PathLike,
    int8: bool = False,
    data: PathLike | None = None,
    method: Method = "percentile",
    strip: int | None = None,
    rig: RigFiles = (),
    sm: int | None = None,
    unfused: bool | None = None,
    roi: RoiLike | None = None,
    denoise: float | None = None,
    topics: tuple[str, str] | None = None,
    capture: Capture | None = None,
    triton: PathLike | None = None,
) -> Deployment:
    """Make a bundle for a device. If a graph fails its check, CheckError is raised and nothing is written.

    Args:
        model: A shipped name, a checkpoint, `FILE.py:NAME`, an `nn.Module` or an .onnx from elsewhere.
        size: One view's size, as the camera gives it.
        output: The bundle's folder. An earlier bundle is replaced, and any other content is refused.
        int8: Add an INT8 graph, calibrated on `data`.
        data: A folder of pairs, a video of both views or a bag, to check on. By default a sample pair.
        method: How INT8 ranges are chosen: `minmax`, `percentile` or `entropy`.
        strip: SSCAM's strip height, which the authors' files do not record.
        rig: The camera's rig. The graphs then take any rig's grids and rectify on the GPU.
        sm: Also compile an engine for a desktop GPU of this compute capability, such as 86.
        unfused: Add the fallback graph. By default the compact networks get it.
        roi: Make the graphs just large enough for this part of the rectified views, `"X,Y,W,H"` or a tuple.
        denoise: The noise that a camera model removes, as a sigma in levels. By default it is measured as it runs.
        topics: A bag's left and right image topics, if it has several.
        capture: How `data` is read: the layout of its views, and how its eyes pair.
        triton: A folder in which to write a Triton model repository as well.
    """
    size, output = Size.of(size), Path(output)
    if int8 and data is None:
        raise DiffssrError("INT8 needs pictures to calibrate on. Give --data with pairs or a video from your camera.")
    _refuse_foreign(output)
    footage = footage_of(data, rig, capture, topics)
    if int8 and footage:
        check_calibration(footage, method)
    rectifier = (footage.rectifier if footage else Rectifier.of(rig)).framed(roi)
    if rectifier.roi or rectifier.resize:
        geometry = raw_geometry(rectifier, size)
        size = work_size(*geometry) if geometry else rectifier.size_for(size)
    if triton:
        check_repository(triton, output)
        if rectifier.roi or rectifier.resize:
            raise DiffssrError("Triton's clients send whole views, and nothing would crop them. Leave out --roi.")
    served = raw_geometry(rectifier, size) if triton else None
    target = None if sm is None else library.absent_target(sm)
    weights = open_weights(model, "deploy", strip)
    network = weights.network
    check_denoise(denoise, takes_noise=network.takes_noise)
    with atomic_folder(output) as folder:
        _refuse_foreign(output)  # what is there now is what will be replaced
        log.info("Exporting %s at %s.", weights.origin.model, size)
        fp16 = exported(weights, size, grids=rectifier.has_rig, denoise=denoise, noise_input=denoise is None)
        made, selection = {"fp16": fp16}, None
        if unfused or (unfused is None and network.light):
            made["unfused"] = finished(*fp16, fused=False)
        if int8 and footage:
            made["int8"], selection = to_int8(fp16, proxy(fp16, weights), footage, method)
        for name, graph in made.items():
            write_graph(folder / f"{name}.onnx", *graph)
        graphs = {name: spec for name, (_, spec) in made.items()}
        log.info("Comparing with PyTorch.")
        cases = pytorch_cases(weights, graphs["fp16"], footage)
        reference = make_reference(*made.get("int8", fp16), in_pytorch(weights, graphs["fp16"]))
        reference.save(folder / bundles.REFERENCE)
        bundles.write_manifest(folder, graphs, {})
        if target:
            builder.build(folder / "fp16.onnx", folder / "fp16.engine", target, reference=lambda: reference)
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
            ran = (name for name in graphs if any(c.name == f"{name} engine" and c.status == "passed" for c in checks))
            latencies = {name: cache.checked_engine(bundle, name).latency_ms for name in ran}
            if any(check.name.endswith(" engine") and check.status == "passed" for check in checks):
                log.info("This machine will use the %s engine.", cache.best_engine(bundle).variant)
        notes = {"checks": [asdict(check) for check in checks], "warnings": warnings, "latency_ms": latencies}
        bundles.write_manifest(folder, graphs, notes)
        about: dict[str, Any] = {"name": output.resolve().name, "data": data, "rig": rectifier}
        write_report(bundle, cases, checks, costs, latencies, selection, warnings, **about)
    if triton:
        grids = Patch.of(*served, size).grids(bundle.spec.scale)._asdict() if served and bundle.spec.grids else None
        level = served_level(footage) if bundle.spec.noise_input else 0
        warnings.append(write_repository(output, triton, grids, level))
    return Deployment(output, checks, costs, selection, warnings)


def _judge(checks: list[Parity]) -> list[str]:
    """A failed graph is fatal. A failed engine is this machine's fault, and the bundle has others."""
    failures = {
        check.name: f"{check.name} failed: {'; '.join(check.reasons)}." for check in checks if check.status == "failed"
    }
    if fatal := [text for name, text in failures.items() if name.endswith(".onnx")]:
        remedy = (
            "Deploy without --int8, or with more varied --data."
            if [name for name in failures if name.endswith(".onnx")] == ["int8.onnx"]
            else "`diffssr export` can make an FP32 graph instead."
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
