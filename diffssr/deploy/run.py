"""`deploy_bundle`: export, calibrate, build where possible, verify and report, into one folder."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from diffssr.calibration.int8 import check_calibration, to_int8
from diffssr.calibration.ranges import Method
from diffssr.calibration.run import proxy
from diffssr.calibration.selection import Selection
from diffssr.comparison import WINDOW, compare_runners
from diffssr.core.errors import CheckError, DiffssrError, redacted
from diffssr.core.files import PathLike, atomic_folder
from diffssr.core.pair import Size
from diffssr.data.capture import Capture
from diffssr.data.footage import Footage
from diffssr.data.samples import checked_scenes
from diffssr.deploy.assessment import Assessment, assess
from diffssr.deploy.cost import Cost, inspect_graph, live_advice
from diffssr.deploy.evidence import Evidence
from diffssr.deploy.report import write_report
from diffssr.deploy.triton import check_repository, write_repository
from diffssr.deploy.verify import footage_of, pytorch_cases
from diffssr.engines import builder, cache, library
from diffssr.evaluation.native import Comparison
from diffssr.evaluation.parity import Parity
from diffssr.evaluation.reference import make_reference
from diffssr.export.run import exported
from diffssr.formats import bundle as bundles
from diffssr.formats.artifacts import Model
from diffssr.formats.engine import Target
from diffssr.formats.inputs import check_denoise
from diffssr.formats.shipped import DEFAULT_MODEL
from diffssr.graphs.bands import finished
from diffssr.graphs.estimate import LIVE_BOARD, LIVE_MS
from diffssr.graphs.structure import write_graph
from diffssr.model.weights import in_pytorch, open_weights
from diffssr.rig.framing import RoiLike, SizeLike
from diffssr.rig.grids import Patch
from diffssr.rig.plan import Plan
from diffssr.rig.rectifier import RigFiles
from diffssr.rig.rig import Rig
from diffssr.runtime.camera import camera_record
from diffssr.runtime.checks import verify_bundle
from diffssr.runtime.denoise import served_level
from diffssr.runtime.load import load_runner

if TYPE_CHECKING:
    from diffssr.model.checkpoint import Checkpoint

log = logging.getLogger(__name__)

RANGE_SCENES = 40  # frames on which to look for an FP16 overflow


@dataclass(frozen=True)
class Deployment:
    """`warnings` are all that were logged. `native` compares with bicubic on `data` at its own size."""

    bundle: Path
    checks: list[Parity]
    costs: dict[str, Cost]
    int8: Selection | None
    warnings: list[str]
    verdict: Assessment
    bicubic: dict[str, float]  # each scene's PSNR with no network, to set beside the `scenes` of a check
    native: Comparison | None
    triton: str | None  # what is left to do on the server


@dataclass(frozen=True)
class _Camera:
    """What the bundle is for."""

    rig: Rig
    plan: Plan
    footage: Footage | None
    fits_footage: bool  # whether the footage has the camera's size, in whose pixels the region is given
    is_grey: bool

    @property
    def graph_size(self) -> Size:
        """A region's raw pixels may spread over more than its own size."""
        return self.plan.work if self.plan.roi or self.plan.resize else self.plan.raw


@dataclass(frozen=True)
class _Contents:
    """What the bundle is to hold besides the FP16 graph."""

    int8: Method | None
    unfused: bool | None
    denoise: float | None
    target: Target | None


def deploy_bundle(
    model: Model = DEFAULT_MODEL,
    *,
    size: SizeLike,
    output: PathLike,
    int8: bool = False,
    data: PathLike | None = None,
    method: Method | None = None,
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

    Otherwise the bundle is written, and the result's `verdict` says whether to ship it.

    Args:
        model: A shipped name, a checkpoint, `FILE.py:NAME`, an `nn.Module` or an .onnx from elsewhere.
        size: One view's size, as the camera gives it.
        output: The bundle's folder. An earlier bundle is replaced, and any other content is refused.
        int8: Add an INT8 graph, calibrated on `data`.
        data: A folder of pairs, a video of both views or a bag, to check on. By default a sample pair.
        method: How INT8 ranges are chosen: `minmax`, `entropy`, or by default `percentile`.
        strip: SSCAM's strip height, which the authors' files do not record.
        rig: The camera's rig. It is stored in the bundle, whose graphs then rectify on the GPU.
        sm: Also compile an engine for a desktop GPU of this compute capability, such as 86.
        unfused: Add the fallback graph. By default the compact networks get it.
        roi: Upscale only this part of the rectified views, `"X,Y,W,H"` or a tuple. It is stored too.
        denoise: The noise that a camera model removes, as a sigma in levels. By default it is measured as it runs.
        topics: A bag's left and right image topics, if it has several.
        capture: How `data` is read: the layout of its views, and how its eyes pair.
        triton: A folder in which to write a Triton model repository as well.
    """
    output = Path(output)
    target = None if sm is None else library.absent_target(sm)
    contents = _Contents(_int8_method(int8, method, data), unfused, denoise, target)
    _refuse_foreign(output)
    with _logged_warnings() as warnings:
        camera = _camera(Size.of(size), Rig.of(rig), roi, footage_of(data, rig, capture, topics))
        if contents.int8 and camera.footage:
            check_calibration(camera.footage, contents.int8)
        if triton:
            _check_triton(triton, output, camera.plan)
        weights = open_weights(model, "deploy", strip)
        check_denoise(denoise, takes_noise=weights.network.takes_noise)
        with atomic_folder(output) as folder:
            _refuse_foreign(output)  # what is there now is what will be replaced
            selection = _write_graphs(folder, weights, camera, contents)
            evidence = replace(_examine(folder, output.resolve().name, weights, camera), int8=selection)
            verdict = assess(evidence)
            _write_notes(evidence, verdict, warnings)
            write_report(evidence, verdict, warnings)
    left_to_do = _serve(evidence, output, triton, camera) if triton else None
    found = evidence.checks, evidence.costs, selection, warnings, verdict, evidence.bicubic, evidence.native
    return Deployment(output, *found, left_to_do)


def _int8_method(int8: bool, method: Method | None, data: PathLike | None) -> Method | None:
    if int8 and data is None:
        raise DiffssrError("INT8 needs pictures to calibrate on. Give --data with pairs or a video from your camera.")
    if method and not int8:
        raise DiffssrError("--method chooses INT8's ranges, and no INT8 graph is made. Add --int8, or leave it out.")
    return method or "percentile" if int8 else None


def _camera(size: Size, given: Rig, roi: RoiLike | None, footage: Footage | None) -> _Camera:
    """A rig or a region that does not fit `size`, or blank footage, is refused here, before anything is exported."""
    rig = (footage.rig if footage else given).framed(roi, given.resize)
    plan = rig.plan(size)
    scenes = checked_scenes(footage).values()
    fits = all(pair.size == size for pair in scenes)
    return _Camera(rig, plan, footage, fits, all(pair.channels == 1 for pair in scenes))


def _write_graphs(folder: Path, weights: Checkpoint, camera: _Camera, contents: _Contents) -> Selection | None:
    """Make `folder` a bundle. Gives the layers that went to INT8."""
    size, denoise = camera.graph_size, contents.denoise
    log.info("Exporting %s at %s.", weights.origin.model, size)
    inputs: dict[str, Any] = {"grids": camera.rig.has_cameras, "denoise": denoise, "noise_input": denoise is None}
    scenes = camera.footage.spread(RANGE_SCENES) if camera.footage else ()
    fp16 = exported(weights, size, **inputs, scenes=scenes)
    made, selection = {"fp16": fp16}, None
    if weights.network.light if contents.unfused is None else contents.unfused:
        made["unfused"] = finished(*fp16, fused=False)
    if contents.int8 and camera.footage:
        made["int8"], selection = to_int8(fp16, proxy(fp16, weights), camera.footage, contents.int8)
    for name, graph in made.items():
        write_graph(folder / f"{name}.onnx", *graph)
    specs = {name: spec for name, (_, spec) in made.items()}
    reference = make_reference(*made.get("int8", fp16), in_pytorch(weights, specs["fp16"]))
    reference.save(folder / bundles.REFERENCE)
    bundles.write_manifest(folder, specs, {}, camera_record(camera.plan, grey=camera.is_grey))
    if contents.target:
        builder.build(folder / "fp16.onnx", folder / "fp16.engine", contents.target, reference=lambda: reference)
    return selection


def _examine(folder: Path, name: str, weights: Checkpoint, camera: _Camera) -> Evidence:
    bundle, footage = bundles.read_bundle(folder), camera.footage
    log.info("Comparing with PyTorch.")
    cases = pytorch_cases(weights, bundle.graphs["fp16"], footage)
    checks = verify_bundle(bundle, cases)
    _refuse_failed_graphs(checks)
    costs: dict[str, Cost] = {
        variant: inspect_graph(folder, variant=variant) for variant in ("fp16", "int8") if variant in bundle.graphs
    }
    if costs["fp16"].estimate_ms[LIVE_BOARD] <= LIVE_MS and (doubt := live_advice(costs["fp16"])):
        log.warning("%s", doubt)  # a model that is plainly too heavy is part of the verdict
    evidence = Evidence(bundle, name, cases, checks, costs)
    evidence = replace(evidence, latencies=_latencies(evidence))
    if footage is None:
        return evidence
    log.info("Comparing with bicubic on %s at its own size.", footage.path)
    rig = camera.rig if camera.fits_footage else camera.rig.unframed()
    with load_runner(folder, backend="onnxruntime", variant="fp16", rig=rig) as runner:
        window = Size(*map(min, camera.plan.size, WINDOW))
        native, crops = compare_runners({Path(weights.origin.model).name: runner}, footage, rig, window) or (None, {})
    return replace(
        evidence, data=footage.path.resolve(), alignment=footage.alignment, native=native, native_crops=crops
    )


def _refuse_failed_graphs(checks: list[Parity]) -> None:
    failed = {
        check.name: check.reasons for check in checks if check.status == "failed" and check.name.endswith(".onnx")
    }
    if not failed:
        return
    causes = " ".join(f"{name} failed: {'; '.join(reasons)}." for name, reasons in failed.items())
    if list(failed) == ["int8.onnx"]:
        raise CheckError(f"{causes} No bundle was written. Deploy without --int8, or with more varied --data.")
    raise CheckError(f"{causes} No bundle was written. `diffssr export` can make an FP32 graph instead.")


def _latencies(evidence: Evidence) -> dict[str, float]:
    """Of the engines that passed. One that computes wrongly has no speed worth showing."""
    if cause := library.why_no_engine():
        log.warning("No engine ran, as %s.", cause)
    passed = [variant for variant, status in evidence.engines.items() if status == "passed"]
    if passed:
        log.info("This machine will use the %s engine.", cache.best_engine(evidence.bundle).variant)
    timed = {variant: cache.checked_engine(evidence.bundle, variant).latency_ms for variant in passed}
    return {variant: ms for variant, ms in timed.items() if ms}


def _write_notes(evidence: Evidence, verdict: Assessment, warnings: list[str]) -> None:
    bundle = evidence.bundle
    notes = {
        "verdict": verdict.headline,
        "checks": [asdict(check) for check in evidence.checks],
        "warnings": warnings,
        "latency_ms": evidence.latencies,
    }
    bundles.write_manifest(bundle.folder, bundle.graphs, notes, bundle.camera)


def _check_triton(repository: PathLike, output: Path, plan: Plan) -> None:
    check_repository(repository, output)
    if plan.roi or plan.resize:
        raise DiffssrError("Triton's clients send whole views, and nothing would crop them. Leave out --roi.")


def _serve(evidence: Evidence, output: Path, repository: PathLike, camera: _Camera) -> str:
    spec, warp = evidence.bundle.spec, camera.plan.warp
    grids = Patch.of(*warp, spec.size).grids(spec.scale)._asdict() if warp and spec.grids else None
    return write_repository(output, repository, grids, served_level(camera.footage) if spec.noise_input else 0)


@contextmanager
def _logged_warnings() -> Iterator[list[str]]:
    """Collects each warning that the user is shown, once, so that the report can repeat it."""
    logger, warnings = logging.getLogger("diffssr"), list[str]()
    # Python prints warnings by itself only while a logger has no handler, and this adds one.
    printer = None if logger.hasHandlers() else logging.lastResort

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if (text := redacted(record.getMessage())) not in warnings:
                warnings.append(text)
            if printer:
                printer.handle(record)

    logger.addHandler(collector := Collector(logging.WARNING))
    try:
        yield warnings
    finally:
        logger.removeHandler(collector)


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
