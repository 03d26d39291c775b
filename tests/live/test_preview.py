import http.client
import os
import shutil
import socket
from contextlib import closing

import numpy as np
import pytest

from diffssr import DiffssrError, Frame, StereoPair
from diffssr.live.preview import Preview
from diffssr.live.status import Summary

SUMMARY = Summary("a <b>backend", 9, 3, 0, 0, 29.96, 41.0, 60.0, 2.0, 4.0, None)


def frame(sequence):
    """Ours is white and bicubic's input is black."""
    white, black = np.full((2, 200, 200, 3), 255, np.uint8), np.zeros((2, 100, 100, 3), np.uint8)
    return Frame(StereoPair(*white), sequence, 0, 0, small=StereoPair(*black))


@pytest.fixture
def preview():
    with closing(Preview(":0", lambda: SUMMARY)) as server:
        yield server


def status(preview, path, **headers):
    with closing(http.client.HTTPConnection(*preview.server_address)) as connection:
        connection.request("GET", path, headers=headers)
        return connection.getresponse().status


def test_it_serves_loopback_alone_and_a_stuck_viewer_holds_nothing_up(preview):
    assert preview.server_address[0] == "127.0.0.1" and status(preview, "/frame.jpg") == 503
    with socket.create_connection(preview.server_address) as stuck:
        stuck.sendall(b"GET /frame.jpg HTTP/1.0\r\n")
        with preview._encoding:  # as a viewer holds it in the middle of an encode
            preview.show(frame(0))
        assert [status(preview, path) for path in ("/", "/frame.jpg", "/preview.py")] == [200, 200, 404]
    assert status(preview, "/frame.jpg", Host="elsewhere.example") == 403
    with pytest.raises(DiffssrError, match="free HOST:PORT"):
        Preview(f":{preview.server_address[1]}", lambda: SUMMARY)


@pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs `sudo apt install chromium chromium-driver`")
def test_the_page_in_a_browser(preview):
    from selenium import webdriver
    from selenium.webdriver.support.wait import WebDriverWait

    options = webdriver.ChromeOptions()
    quiet = "disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
    for flag in ["headless", *quiet.split(), *(["no-sandbox"] if os.geteuid() == 0 else [])]:
        options.add_argument(f"--{flag}")
    preview.show(frame(0))
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:

        def reds(y, *xs):
            return [browser.execute_script(f"return pen.getImageData({x}, {y}, 1, 1).data[0]") for x in xs]

        browser.get(f"http://127.0.0.1:{preview.server_address[1]}/")
        WebDriverWait(browser, 30).until(lambda _: "fps" in browser.find_element("id", "figures").text)
        assert browser.find_element("id", "figures").text.startswith(
            "a <b>backend · 30.0 fps · latency 41.0 ms · 3 dropped"
        )
        assert reds(100, 50, 150, 250, 350) == [0, 255, 0, 255]
        browser.find_element("id", "split").send_keys(webdriver.Keys.HOME)
        assert reds(100, 50, 250) == [255, 255]
        browser.find_element("id", "guides").click()
        assert reds(100, 50)[0] < 128
