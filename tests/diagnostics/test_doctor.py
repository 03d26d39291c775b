import configparser
from pathlib import Path

from diffssr.engines import system


def test_doctor_reads_a_jetson(gpu, cli, tmp_path, monkeypatch):
    files = {
        "proc/device-tree/model": "NVIDIA Jetson Orin Nano\0",
        "etc/nv_tegra_release": "# R36 (release), REVISION: 3.0, GCID: 1",
        "sys/class/video4linux/video0/name": "vi-output, imx219 9-0010\n",
        "sys/class/devfreq/17000000.gpu/min_freq": "306000000\n",
        "sys/class/devfreq/17000000.gpu/max_freq": "1020000000\n",
        "bin/nvpmodel": "#!/bin/sh\necho 'NV Power Mode: 7W'\n",
        "site/onnxruntime.py": "import os; os.kill(os.getpid(), 9)",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setattr(system, "ROOT", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    found = {f["name"]: (f["found"], f["remedy"]) for f in cli("doctor", "--json").json["findings"]}
    assert found["Board"] == ("NVIDIA Jetson Orin Nano", None) and "imx219" in found["Cameras"][0]
    assert found["JetPack"][0] == "6.0 (L4T 36.3)" and "JetPack 6.1" in found["JetPack"][1]
    assert found["Power mode"][0] == "7W" and "nvpmodel -m" in found["Power mode"][1]
    assert "306 to 1020 MHz" in found["GPU clock"][0] and "sudo jetson_clocks" in found["GPU clock"][1]
    assert "gstreamer1.0-tools" in found["CSI tools"][1] and "every core on" in found["ONNX Runtime"][1]


def test_a_pc_is_told_nothing_of_jetsons(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(system, "ROOT", tmp_path)
    text = cli("doctor").out
    assert "not a Jetson" in text and "jetson-io" not in text and "nvidia-jetpack" not in text


def test_the_service_may_use_the_gpu():
    unit = configparser.ConfigParser()
    unit.read(Path(__file__).parents[2] / "scripts/jetson/diffssr.service")
    assert {"video", "render"} <= set(unit["Service"]["SupplementaryGroups"].split())
