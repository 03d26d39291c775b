"""The preview in a real browser."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress

import cv2
import numpy as np
import pytest

from diffssr import Capture, DiffssrError, StereoPair, load_runner, open_stream
from diffssr.live import pictures, rigwatch
from diffssr.live.preview import Preview
from tests.support import making
from tests.support.live import PATIENCE, Copying, NetworkCamera, Showing, until

pytestmark = pytest.mark.skipif(
    not shutil.which("chromedriver"), reason="needs `sudo apt install chromium chromium-driver`"
)
webdriver = pytest.importorskip("selenium.webdriver")

GOOD = making.drawn_pair(0, 192, 108)
KNOCKED = StereoPair(GOOD.left, np.roll(GOOD.right, 5, 0))
BLACK = StereoPair(0 * GOOD.left, 0 * GOOD.right)


class Inverting(Copying):
    """So that no pixel of ours is like bicubic's."""

    scale, backend = 2, "a <b>test-fp16"

    def __call__(self, pair):
        return StereoPair(*(255 - pair.stacked()).repeat(2, 1).repeat(2, 2))


class Page:
    def __init__(self, browser):
        self.browser, self.run = browser, browser.execute_script

    def __getitem__(self, selector):
        return self.browser.find_element("css selector", selector)

    def open(self, port):
        self.browser.get(f"http://127.0.0.1:{port}/")

    def says(self, selector, text):
        until(lambda: text in self[selector].text)

    def has_picture(self):
        until(lambda: self["#pause"].is_enabled() and not self["#overlay"].is_displayed())

    def is_dimmed(self):
        return "brightness" in self["canvas"].value_of_css_property("filter")

    def row(self, eye, share=0.45):
        """The red, green and blue of one row of a pane."""
        script = """const canvas = document.querySelectorAll("canvas")[arguments[0]];
            return [...canvas.getContext("2d").getImageData(0, canvas.height * arguments[1], canvas.width, 1).data]"""
        return np.array(self.run(script, eye, share)).reshape(-1, 4)[:, :3]

    def drag(self, selector, across, start=0):
        actions = webdriver.ActionChains(self.browser, 10).move_to_element_with_offset(self[selector], start, 0)
        actions.click_and_hold().move_by_offset(across, 0).release().perform()

    def resize(self, width, height):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 500}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    quiet = "disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
    for flag in ["headless", *quiet.split(), *(["no-sandbox"] if os.geteuid() == 0 else [])]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        yield browser


@pytest.fixture
def page(browser):
    (page := Page(browser)).resize(1000, 760)
    yield page
    page.run("localStorage.clear()")
    browser.get("about:blank")
    assert not [entry for entry in browser.get_log("browser") if entry["source"] in ("javascript", "security")]


@contextmanager
def watched(page, pair, port=0, **arguments):
    """A stream in the background, which the page opens unless it is already at `port`. Gives the camera."""
    camera, streams = Showing(pair), []

    def serve(stream):
        streams.append((stream, stream.owned.enter_context(Preview(f":{port}", stream)).server_port))

    def run():
        options = {"live": True, "capture": Capture(timeout=PATIENCE), "on_start": serve, **arguments}
        with suppress(DiffssrError, OSError), open_stream(camera, **options) as stream:
            for _ in stream:
                camera.output_free.wait(PATIENCE)

    camera.output_free = threading.Event()
    camera.output_free.set()
    (thread := threading.Thread(target=run)).start()
    try:
        camera.port = until(lambda: streams)[0][1]
        if not port:
            page.open(camera.port)
        camera.thread = thread
        yield camera
    finally:
        camera.pair = StopIteration
        camera.output_free.set()
        thread.join()


def test_a_camera_is_cut_off_comes_back_and_is_stopped_with_ctrl_c(page, ctrl_c):
    with NetworkCamera(GOOD.crop(0, 0, 96, 54)) as camera, ExitStack() as running:
        command = ["-m", "diffssr", "stream", camera.url, "-m", "bicubic-x2", "--preview-at", ":0", "--timeout", "60"]
        process = running.enter_context(subprocess.Popen([sys.executable, *command], stderr=subprocess.PIPE, text=True))
        running.callback(process.kill)
        page.open(re.search(r"Preview at \S+:(\d+)", process.stderr.readline())[1])
        page.has_picture()
        page.says("#rate", "fps")
        camera.plugged.clear()
        page.says("#state", "Camera lost")
        until(page.is_dimmed)
        assert camera.url in page["#detail"].text and "s old" in page["#overlay"].text and not page["#rate"].text
        camera.plugged.set()
        page.says("#state", "Live")
        until(lambda: not page.is_dimmed())
        assert int(page["#reconnects"].text) > 0
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 0
    until(lambda: not page["#save"].is_enabled())  # the page has seen the server go
    assert page["#state"].text == "Ended" and "Ctrl-C" in page["#detail"].text and page.is_dimmed()


def test_the_page_is_up_from_the_start_and_keeps_a_failures_cause(page, monkeypatch):
    built = threading.Event()
    monkeypatch.setattr(
        "diffssr.live.upscaler.open_runner", lambda *_, **__: built.wait(PATIENCE) and load_runner("bicubic-x2")
    )
    with watched(page, None) as camera:
        page.says("#detail", "Waiting for the first pair")
        assert page["#state"].text == "Starting"
        camera.pair = BLACK.crop(0, 0, 32, 18)
        page.says("#state", "Building the engine")
        built.set()
        page.has_picture()
        camera.output_free.clear()
        page.says("#state", "Stalled")
        assert "The output has held" in page["#detail"].text
        camera.output_free.set()
        camera.pair = None
        page.says("#state", "Camera lost")
        camera.pair = OSError("the <i>cable</i> is out")
        camera.thread.join()
    until(lambda: not page["#save"].is_enabled())
    assert (page["#state"].text, page["#detail"].text) == ("Failed", "OSError: the <i>cable</i> is out")


def test_an_end_and_a_server_that_vanishes_are_told_apart(page):
    with watched(page, BLACK, raw=True):
        page.has_picture()
        assert not page[".divider"].is_displayed() and not page[".ours"].is_displayed()  # raw has no bicubic side
    page.says("#detail", "no more pairs")
    assert page["#state"].text == "Ended" and not page["#save"].is_enabled()
    with NetworkCamera(BLACK) as camera:
        command = [sys.executable, "-m", "diffssr", "stream", camera.url, "--raw", "--preview-at", ":0"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process, ExitStack() as running:
            running.callback(process.kill)
            page.open(re.search(r"Preview at \S+:(\d+)", process.stderr.readline())[1])
            page.has_picture()
    page.says("#state", "No connection")
    until(page.is_dimmed)


def test_each_side_is_named_where_it_is_and_the_divider_drags(page):
    with watched(page, BLACK, model=Inverting()):
        page.has_picture()
        assert [page[f"#{eye} figcaption"].text for eye in ("left", "right")] == ["Left", "Right"]
        page.drag("#right .divider", -120)
        for eye, pane in enumerate(("#left", "#right")):
            ours, start = page.row(eye)[:, 0] > 128, page[pane].rect["x"]
            assert ours.argmax() == pytest.approx(len(ours) / 2 - 120, abs=2) and ours[ours.argmax() :].all()
            tags = {tag.text: tag.rect for tag in page[pane].find_elements("css selector", ".sides .tag")}
            assert tags["bicubic"]["x"] + tags["bicubic"]["width"] < start + ours.argmax() < tags["diffssr"]["x"]
        page[".divider"].send_keys(webdriver.Keys.HOME)
        assert page.row(0).min() > 250 and not page[".sides .tag"].is_displayed()


def test_a_pause_shows_and_saves_exact_pixels_and_both_eyes_move_together(page, tmp_path):
    view = making.noise_pair(64, 36).left
    ours = Inverting()(pair := StereoPair(view, view))
    page.browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)})
    with watched(page, pair, model=Inverting()) as camera:
        page.has_picture()
        page[".divider"].send_keys(webdriver.Keys.HOME)
        page["#pause"].click()
        page.says("#quality", "Paused · lossless")
        camera.pair = BLACK
        for _ in range(2):
            page["#in"].click()
        before = page.row(0)
        page.drag("#right canvas", 48, start=60)
        after = page.row(0)
        assert page["#fit"].text == "800%" and np.array_equal(after, page.row(1))
        assert np.array_equal(after[48:], before[:-48])
        assert set(map(tuple, after)) <= set(map(tuple, ours.left.reshape(-1, 3)))  # nothing is blended
        page["#save"].click()
        (still,) = until(lambda: list(tmp_path.glob("diffssr-*.png")))
        assert np.array_equal(making.load(still)[:72], np.hstack(ours.stacked()))
        page["#pause"].click()
        until(lambda: page.row(0).min() > 250)


def test_a_bad_rig_shows_in_words_and_in_the_disparity_and_the_anaglyph(page, monkeypatch, caplog):
    for name in ("INTERVAL", "LONGEST", "SOON"):
        monkeypatch.setattr(rigwatch, name, 0.2)

    def matched():
        found = re.search(r"(\d+)% matched", page["#right figcaption"].text)
        return int(found[1]) if found else np.nan

    with watched(page, BLACK, model=Copying()) as camera:
        page.says("#rig", "Rig unchecked")
        camera.pair = GOOD
        page.says("#rig", "Rig OK")
        page["[value=disparity]"].click()
        until(lambda: matched() > 85)
        camera.pair = KNOCKED
        page.says("#verdict", "5.0 px apart")
        assert "--rig" in page["#remedy"].text and "5.0 px apart" in caplog.text
        until(lambda: matched() < 50)
        camera.pair = StereoPair(GOOD.right, GOOD.left)
        page.says("#rig", "Eyes swapped")
        assert "Add --swap" in page["#remedy"].text
        until(lambda: matched() < 50)
        camera.pair = StereoPair(cv2.rectangle(BLACK.left.copy(), (0, 0), (120, 108), (255,) * 3, -1), BLACK.right + 99)
        page["[value=anaglyph]"].click()
        until(lambda: np.abs(page.row(0)[[9, -9]] - [[255, 99, 99], [0, 99, 99]]).max() < 4)


def test_the_facts_the_spoken_names_the_settings_over_a_reload_and_a_phone(page):
    with watched(page, GOOD, model=Inverting(), roi="0,0,160,90"):
        page.has_picture()
        page.says("#model-ms", "ms")
        facts = [page[f"#{name}"].text for name in ("model", "backend", "precision", "sizes", "rig-name")]
        assert facts == ["Inverting", "a <b>test-fp16", "FP16", "192×108 → 160×90 → 320×180", "none"]  # noqa: RUF001
        assert page["#source"].text and all("ms" in page[f"#{stage}-ms"].text for stage in ("capture", "output"))
        controls = page.browser.find_elements("css selector", "button, input, [tabindex]")
        assert len(controls) == 13 and all(len(control.accessible_name) > 3 for control in controls)
        page[".divider"].send_keys(webdriver.Keys.END)
        for control in ("#guides", "#in", "[value=disparity]"):
            page[control].click()
        page.browser.refresh()
        page.has_picture()
        assert page["#guides"].is_selected() and page["[value=disparity]"].is_selected() and page["#fit"].text == "200%"
        assert page[".divider"].get_attribute("aria-valuenow") == "100"
        assert page.run("return performance.getEntriesByType('resource').every((r) => r.name.startsWith(origin))")
        assert page["#left"].rect["y"] == page["#right"].rect["y"]
        page.resize(390, 844)
        left, right = page["#left"].rect, page["#right"].rect
        assert left["width"] > 360 and right["y"] >= left["y"] + left["height"]
        assert page.run("return document.documentElement.scrollWidth") == 390


def test_a_restart_shows_nothing_of_the_last_run_even_if_it_fails_at_once(page):
    with watched(page, BLACK, model=Inverting()) as camera:
        page.has_picture()
        page["#pause"].click()
        page.says("#quality", "lossless")
        assert page["#state"].text == "Paused"
    page.says("#state", "Ended")
    with watched(page, None, camera.port, raw=True) as camera:
        page.says("#state", "Starting")
        assert not page.row(0).any() and page["#pause"].text == "Pause" and not page["#save"].is_enabled()
        camera.pair = BLACK
        page.has_picture()
    page.says("#state", "Ended")
    with pytest.raises(DiffssrError):
        open_stream("absent.mp4", preview=f":{camera.port}")
    page.says("#detail", "absent.mp4 does not exist")
    assert page["#state"].text == "Failed" and not page.row(0).any()


def test_a_connection_that_never_answers_is_given_up(page):
    with watched(page, BLACK, raw=True) as camera:
        page.has_picture()
    with socket.create_server(("127.0.0.1", camera.port)) as silent:
        silent.settimeout(PATIENCE)
        half_open, _ = silent.accept()
    with half_open, watched(page, BLACK, camera.port, raw=True):
        page.says("#state", "Live")
        page.has_picture()


def test_seven_tabs_all_get_pictures_and_the_end(page):
    browser, first = page.browser, page.browser.current_window_handle
    try:
        with watched(page, BLACK.crop(0, 0, 32, 18), raw=True) as camera:
            for _ in range(6):
                browser.switch_to.new_window("tab")
                page.open(camera.port)
            page.has_picture()
        for tab in browser.window_handles:
            browser.switch_to.window(tab)
            page.says("#state", "Ended")
    finally:
        for tab in set(browser.window_handles) - {first}:
            browser.switch_to.window(tab)
            browser.close()
        browser.switch_to.window(first)


def test_zoom_works_on_the_divider_and_a_save_that_fails_says_so(page, monkeypatch):
    with watched(page, GOOD, model=Inverting()):
        page.has_picture()
        divider = page[".divider"]
        webdriver.ActionChains(page.browser, 10).double_click(divider).perform()
        assert page["#fit"].text == "400%"
        divider.send_keys("+")
        assert page["#fit"].text == "800%"
        page["#fit"].click()
        x, y = divider.rect["x"] + 20, divider.rect["y"] + 40
        for kind, apart in (("touchStart", 30), ("touchMove", 60), ("touchMove", 90), ("touchEnd", None)):
            points = [{"x": x + side * apart, "y": y, "id": side} for side in (0, 1)] if apart else []
            page.browser.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        page.says("#fit", "%")
        assert divider.get_attribute("aria-valuenow") == "50"
        page["#fit"].click()

        monkeypatch.delitem(pictures.ENCODINGS, ".png")
        page["#save"].click()
        page.says("#problem", "Nothing was saved")
        assert page["#pause"].text == "Pause" and page["#save"].is_enabled()


def test_a_small_pane_is_sent_half_the_pixels_until_it_is_zoomed(page):
    with watched(page, BLACK.map(lambda view: view.repeat(5, 1)), raw=True):
        page.has_picture()
        until(lambda: page.run("return shown.width") == 480)
        page["#in"].click()
        page["#in"].click()
        until(lambda: page.run("return shown.width") == 960)
        assert page["#fit"].text == "200%"
