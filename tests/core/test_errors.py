import pytest

from diffssr import DiffssrError, upscale_files
from diffssr.cli import ros
from diffssr.core.errors import redacted
from tests.support import making

URLS = [
    "rtsp://me:hunter2@127.0.0.1/a",
    "rtsp://me@example.org:hunter2@127.0.0.1/a",
    "rtsp:/me:hunter2@127.0.0.1/a",
    "RTSP:///me:hun@ter/2 #hunter2@127.0.0.1/a",
    "https://hunter2@127.0.0.1/a",
    "me:hunter2@127.0.0.1/a",
]


@pytest.mark.parametrize("url", URLS)
def test_an_error_never_holds_a_password(url):
    message = str(DiffssrError(f"Lost {url} and {url}, for good."))
    assert "hunter2" not in message and message.count("127.0.0.1/a") == 2 and redacted(message) == message


@pytest.mark.parametrize("url", URLS)
def test_the_nodes_source_parameter_holds_no_password(url):
    assert "hunter2" not in ros._shown(url) and "127.0.0.1/a" in ros._shown(url)


@pytest.mark.parametrize("name", ["pwd", "auth", "api_key", "apiKey", "loginpas", "p"])
def test_a_secret_in_a_query_is_hidden(name):
    hidden = redacted(f"Cannot read http://127.0.0.1/a?{name}=hun.ter2&fps=5: refused.")
    assert hidden == f"Cannot read http://127.0.0.1/a?{name}=***&fps=***: refused." == redacted(hidden)


@pytest.mark.parametrize(
    "text", ["rtsp://127.0.0.1:554/a", "net.py:make gave NaN.", "C:/runs/a@2.png", "/data/12:30/a@2x.png: no pair"]
)
def test_text_without_a_password_is_kept(text):
    assert redacted(text) == text


@pytest.mark.parametrize("url", URLS)
def test_a_url_is_no_path_and_its_password_is_never_printed(cli, tmp_path, monkeypatch, url):
    monkeypatch.chdir(tmp_path)
    pairs = making.write_pairs(tmp_path / "in", 1, width=16, height=8)
    for arguments in (
        ("upscale", url, "-o", "out"),
        ("upscale", pairs, "-o", url),
        ("upscale", pairs, "-o", "out", "--rig", url),
        ("stream", pairs, "-o", url),
        ("eval", url),
    ):
        result = cli(*arguments, "-m", "bicubic-x2", "--json")
        assert result.code == 2 and "hunter2" not in result.out + result.err, arguments
    with pytest.raises(DiffssrError, match="is a URL"):
        upscale_files(pairs, output=url, model="bicubic-x2")
    assert [path.name for path in tmp_path.iterdir()] == ["in"]
