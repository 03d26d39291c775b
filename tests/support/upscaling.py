"""What the tests of files share."""

from diffssr import load_runner, upscale_files
from tests.support.making import load

BICUBIC = ("--model", "bicubic-x2")


def upscaled(tmp_path, *inputs, **options):
    upscale_files(*inputs, output=tmp_path / "out", **{"model": "bicubic-x2"} | options)
    return load(tmp_path / "out/left.png"), load(tmp_path / "out/right.png")


def bicubic(pair):
    return load_runner("bicubic-x2")(pair).stacked()


def warnings_in(caplog):
    return [record.message for record in caplog.records if record.levelname == "WARNING"]
