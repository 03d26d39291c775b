"""The report as its reader sees it, in a real browser."""

import base64
import os
import re
import shlex
import shutil
import zlib
from dataclasses import replace
from datetime import datetime, timedelta, timezone

import pytest

from diffssr.calibration.selection import Selection
from diffssr.core.pair import to_float
from diffssr.data.resize import shrink
from diffssr.deploy.assessment import assess
from diffssr.deploy.cost import Cost
from diffssr.deploy.evidence import Evidence
from diffssr.deploy.report import write_report
from diffssr.evaluation.metrics import psnr
from diffssr.evaluation.native import Comparison, NativeScores
from diffssr.evaluation.parity import Case, Parity
from diffssr.formats.bundle import read_bundle
from diffssr.graphs.estimate import BOARDS
from diffssr.rig.alignment import Alignment
from diffssr.rig.rig import Rig
from diffssr.runtime.camera import camera_record
from tests.support import making
from tests.support.toys import TOY, toy_bundle
from tests.support.warping import simulated_rig

pytestmark = pytest.mark.skipif(
    not shutil.which("chromedriver"), reason="needs `sudo apt install chromium chromium-driver`"
)
webdriver = pytest.importorskip("selenium.webdriver")

MARKUP = "<b id=injected>&amp; it's " + "long" * 20
HR = making.drawn_pair(0, 32, 16)
CASE = Case(shrink(HR, 2), HR, {}, to_float(HR.stacked()), MARKUP)
BICUBIC = psnr(CASE.bicubic().stacked(), HR.stacked())
FP16 = Parity("fp16.onnx", "fp16", "onnxruntime-cpu", "passed", 63.2, 1.0, BICUBIC + 3, BICUBIC + 3.004, 0.01)
INT8 = Parity("int8.onnx", "int8", "onnxruntime-cpu", "passed", 47.5, 9.0, BICUBIC + 2.95, BICUBIC + 3.004, -0.12)
COST = Cost(
    "compiled, not run",
    1900.0,
    90.0,
    100.0,
    dict.fromkeys(BOARDS, 7.7),
    26,
    2,
    0,
    estimate_ms=dict.fromkeys(BOARDS, 18.9),
)
LAYERS = Selection(["head"], {"head": 0.002, MARKUP: 0.08}, 0.04, 0.6)
CAMERA = camera_record(Rig.of(simulated_rig("wide", (752, 480))).framed("1,2,30,40").plan((752, 480)))
WORSE = Comparison({MARKUP: NativeScores(71.5, None, None, 4.0)}, {"a": {}}, "96x64", "It is worse.", [], ["tags read"])


def engine(check, status="passed"):
    return replace(check, name=check.name.replace(".onnx", " engine"), backend="tensorrt", status=status)


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    quiet = "disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
    for flag in ["headless", *quiet.split(), *(["no-sandbox"] if os.geteuid() == 0 else [])]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        phone = {"width": 360, "height": 844, "deviceScaleFactor": 1, "mobile": True}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
        yield browser


@pytest.fixture
def report(browser, tmp_path):
    """Writes and opens one, and gives a function from a selector to its texts."""
    origin = replace(TOY.origin, model=MARKUP)
    bundle = read_bundle(toy_bundle(tmp_path / "toy", origin=origin, fp32=(f"{MARKUP} overflows",)))

    def texts(selector):
        return [" ".join(found.text.split()) for found in browser.find_elements("css selector", selector)]

    def show(checks=(FP16, INT8), cost=COST, camera=None, cases=([CASE],), name="bundle", **found):
        costs = {"fp16": cost, "int8": replace(cost, estimate_ms={})}
        scenes = [[*scene, replace(CASE, hr=None)] for scene in cases]
        evidence = Evidence(replace(bundle, camera=camera), name, scenes, list(checks), costs, int8=LAYERS, **found)
        write_report(evidence, assess(evidence), [MARKUP])
        browser.get((bundle.folder / "report.html").as_uri())
        return texts

    return show


def test_it_opens_with_a_verdict_the_camera_what_is_unchecked_and_the_next_commands(report):
    texts = report(name="my bundle", camera=CAMERA)
    assert texts("h2")[0] == "Ready to try on the device: no engine has run yet"
    assert (
        "at 752x480" in texts("h1")[0]
        and "the 30x40 region at (1, 2) of the rectified views. The" in texts("#camera")[0]
    )
    assert "3.00 dB above bicubic" in texts("#verdict")[0] and "Speed: not measured" in texts("#verdict")[0]
    assert all(words in texts("#unchecked")[0] for words in ("Any TensorRT engine", "the rig fits", "your own frames"))
    commands = [shlex.split(line)[1:] for line in texts("#next code")]
    assert [words[0] for words in commands] == ["doctor", "build", "bench", "stream"]
    assert commands[3] == ["stream", "csi", "--model", "./my bundle", "--preview"]


def test_what_must_not_ship_gets_a_cause_and_a_remedy_and_no_steps(report):
    texts = report(camera=CAMERA, alignment=Alignment("rows apart", 13.9, "Rows are apart.", "Make a new rig."))
    assert texts("h2")[0] == "Do not ship: its rig does not fit the data"
    assert texts(".finding") == ["Rows are apart. Make a new rig."] and not texts("#next")


def test_each_scene_has_its_score_and_own_frames_their_table(report):
    scenes = {MARKUP: BICUBIC + 7, "b": BICUBIC - 1}
    texts = report([replace(FP16, scenes=scenes)], cases=[[CASE], [replace(CASE, scene="b")]], native=WORSE)
    assert texts("#scenes tr")[2] == f"b {BICUBIC:.2f} dB {BICUBIC - 1:.2f} dB -1.00 dB"
    assert "worse than bicubic on your frames" in texts("h2")[0] and not texts("#injected")
    assert texts("#native tr")[1].endswith("71.5% - - 4.00 levels")


def test_no_figure_is_shown_as_zero(report):
    checks = [FP16, replace(INT8, score=FP16.pytorch_score + 1e-4), engine(FP16)]
    text = report(checks, latencies={"fp16": 0.02})("body")[0]
    assert "under 0.1 ms" in text and "costs under 0.001 dB" in text and not re.search(r"\b0\.0+ (ms|dB)", text)


def test_each_figure_has_its_unit_and_limit_and_the_data_and_date_are_named(report, browser, tmp_path):
    texts = report(data=tmp_path / "yard.mp4")
    assert texts("#data") == ["yard.mp4"] and "1 scene" in texts(".note")[0]
    made = datetime.fromisoformat(browser.find_element("css selector", "time").get_attribute("datetime"))
    assert abs(datetime.now(timezone.utc) - made) < timedelta(hours=1)
    assert texts("#scores tr")[1] == f"Bicubic, the baseline {BICUBIC:.2f} dB"
    assert {
        "Agreement with PyTorch, worst view 63.2 dB at least 55 dB",
        "Change of score 0.004 dB at most 0.02 dB",
        "Agreement with PyTorch, worst view 47.5 dB at least 42 dB",
        "Score lost 0.054 dB at most 0.10 dB",
        "Shift in brightness 0.120 levels at most 0.25 levels",
        "FP16, estimated for an Orin Nano 8GB Super 18.9 ms (13.2 to 26.5) 33.3 ms",
        "YOLO26s 6.5 7.17 Ultralytics' Jetson guide",
    } <= set(texts("tr"))
    assert "7.7" not in texts("#speed")[0]  # the roofline bound


@pytest.mark.parametrize(
    ("checks", "latencies", "verdict", "advice"),
    [
        ([FP16], {}, "no engine has run yet", "use FP16"),
        ([FP16, INT8], {}, "no engine has run yet", "do not force it. It costs 0.050 dB"),
        ([FP16, INT8, engine(FP16), engine(INT8)], {"fp16": 9, "int8": 7}, "engines passed", "INT8: use it"),
        ([FP16, INT8, engine(FP16), engine(INT8)], {"fp16": 9, "int8": 12}, "engines passed", "do not use it"),
        ([FP16, INT8, engine(FP16), engine(INT8, "failed")], {"fp16": 9}, "an engine failed", "do not use"),
        ([FP16, engine(FP16, "failed")], {}, "no engine passed", "use FP16"),
        ([replace(FP16, score=BICUBIC - 1)], {}, "1.00 dB below bicubic", "use FP16"),
    ],
)
def test_the_verdict_and_the_int8_advice_follow_the_figures(report, checks, latencies, verdict, advice):
    texts = report(checks, latencies=latencies)
    assert verdict in texts("h2")[0] and advice in texts("#advice")[0]
    passed = [check for check in checks if check.name.endswith("engine") and check.status == "passed"]
    assert texts("#speed")[0].count("measured") == len(passed)


def test_a_heavy_model_is_called_so(report):
    texts = report(cost=replace(COST, estimate_ms=dict.fromkeys(BOARDS, 115.0), kernels=None))
    assert "too heavy to run live" in texts("h2")[0] and len(texts("#speed .failed")) == 3


def test_users_text_stays_text_and_the_page_fits_a_phone(report, browser, tmp_path):
    texts = report([FP16, INT8, replace(engine(FP16, "failed"), reasons=[MARKUP])], name=MARKUP, data=tmp_path / MARKUP)
    assert not texts("#injected") and texts("#fp32 li") == [f"{MARKUP} overflows"] and MARKUP in texts("h1")[0]
    assert shlex.split(texts("#next code")[1])[2] == f"./{MARKUP}"
    assert browser.execute_script("return [innerWidth, document.documentElement.scrollWidth]") == [360, 360]
    lines = """return [...document.querySelectorAll('.word')].filter(word => word.innerText.startsWith('--'))
        .map(word => { const all = new Range(); all.selectNodeContents(word); return all.getClientRects().length })"""
    assert browser.execute_script(lines) == [1, 1, 1]  # no flag is broken
    assert browser.execute_script("return [...document.images].every(image => image.naturalWidth)")
    assert not re.search(r"""(src|href)=["'](?!data:)""", browser.page_source)


def test_the_bars_survive_printing(report, browser):
    report()
    pdf = base64.b64decode(browser.execute_cdp_cmd("Page.printToPDF", {"printBackground": False})["data"])
    streams = re.findall(rb"/FlateDecode\s*/Length \d+>> stream\n(.*?)\nendstream", pdf, re.DOTALL)
    fills = re.findall(rb"([\d.]+) ([\d.]+) ([\d.]+) rg", b"".join(map(zlib.decompress, streams)))
    assert {"2b6cb0", "b45309"} <= {bytes(round(255 * float(part)) for part in fill).hex() for fill in fills}


def test_a_real_bundle_gets_its_report(bundle, browser):
    browser.get((bundle / "report.html").as_uri())
    text = browser.find_element("css selector", "body").text
    assert all(words in text for words in ("above bicubic", "fp16.onnx: passed", "int8.onnx: passed", "INT8 error"))
    assert "Your frames at their own size" in text and "no upscaling" in text
