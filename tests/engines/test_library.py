"""What a machine that cannot run engines is told."""

import sys

import pytest
from cuda.bindings.driver import CUresult

from diffssr import diagnose
from diffssr.engines import library, system
from tests.support.toys import toy_graph


@pytest.fixture
def build(gpu, cli, tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(system, "ROOT", tmp_path)
    return lambda: cli("build", toy_graph(tmp_path / "g.onnx"))


def remedies():
    return {finding.name: finding.remedy for finding in diagnose()}


def test_tensorrt_8_is_refused(gpu, build):
    gpu.trt.__version__ = "8.6.2"
    build().refused("8.6.2 is too old", "JetPack 6.1")


@pytest.mark.parametrize(
    ("status", "words"),
    [
        ("SYSTEM_DRIVER_MISMATCH", "Reboot"),
        ("STUB_LIBRARY", "LD_LIBRARY_PATH"),
        ("OUT_OF_MEMORY", "Close other programs"),
        ("UNKNOWN", "nvidia-smi"),
    ],
)
def test_a_driver_that_does_not_start_is_not_called_a_missing_gpu(gpu, build, status, words):
    gpu.init_status = getattr(CUresult, f"CUDA_ERROR_{status}")
    build().refused(status, words)
    assert status in library.why_no_engine() and words in remedies()["GPU"]


def test_a_missing_gpu_and_a_hidden_one(gpu, build, monkeypatch):
    gpu.init_status = CUresult.CUDA_ERROR_NO_DEVICE
    build().refused("no NVIDIA GPU", "--sm 86")
    assert library.why_no_engine() == "there is no NVIDIA GPU"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    build().refused("CUDA_VISIBLE_DEVICES=''", "Unset it")


@pytest.mark.parametrize("status", ["NO_DEVICE", "NOT_SUPPORTED", "UNKNOWN"])
def test_a_jetson_is_told_of_its_groups_and_never_of_desktop_drivers(gpu, build, jetson, status):
    gpu.init_status = getattr(CUresult, f"CUDA_ERROR_{status}")
    build().refused(status, "usermod -aG video,render")
    assert "render" in remedies()["GPU"] and "ubuntu-drivers" not in str(remedies())


def test_a_missing_dla_library_names_its_package(build, jetson, tmp_path, monkeypatch):
    (tmp_path / "tensorrt.py").write_text("raise ImportError('libnvdla_compiler.so: cannot open shared object file')")
    monkeypatch.delitem(sys.modules, "tensorrt")
    monkeypatch.syspath_prepend(tmp_path)
    build().refused("apt install nvidia-l4t-dla-compiler")
    assert "nvidia-l4t-dla-compiler" in remedies()["TensorRT"]


def test_an_older_driver_is_offered_the_cuda_12_wheels(gpu, build, tmp_path, monkeypatch):
    gpu.driver_version = 12080
    assert build().code == 0 and "'.[trt-cu12]'" in library.install_remedy()  # a TensorRT of the system's is left alone
    (wheel := tmp_path / "site/tensorrt_cu13_libs-11.0.dist-info").mkdir(parents=True)
    (wheel / "METADATA").write_text("Name: tensorrt_cu13_libs\nVersion: 11.0\n")
    monkeypatch.syspath_prepend(wheel.parent)
    build().refused("driver r580", "pip uninstall tensorrt tensorrt_cu13_libs", "'.[trt-cu12]'")
    assert "r580" in remedies()["TensorRT"]
    gpu.driver_version = 13000
    assert build().code == 0
