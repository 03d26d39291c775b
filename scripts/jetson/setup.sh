#!/usr/bin/env bash
# Installs diffssr for a device into a venv that sees JetPack's TensorRT and OpenCV, and changes no system package.
# Usage: scripts/jetson/setup.sh [VENV]
set -euo pipefail
checkout=$(cd "$(dirname "$0")/../.." && pwd)
venv=${1:-$checkout/.venv-device}
python=/usr/bin/python3

"$python" -c 'import cv2, ensurepip, numpy' || {
    echo "Run: sudo apt install python3-venv nvidia-jetpack   (on a PC: python3-venv python3-opencv)" >&2
    exit 2
}
"$python" -m venv --system-site-packages "$venv"
# Ubuntu 22.04's pip would build with the system's setuptools, which cannot read pyproject.toml.
"$venv/bin/python" -m pip install --quiet 'pip>=23'
"$venv/bin/python" -m pip install --quiet --no-deps "$checkout"

# Every base dependency but OpenCV. ONNX needs a later numpy than JetPack 6 has, so the venv may get its own: the
# system's OpenCV works with any later numpy of the same major version.
"$venv/bin/python" -I - >"$venv/requirements.txt" <<'PYTHON'
from importlib.metadata import requires

import numpy

print(*(line for line in requires("diffssr") if "extra ==" not in line and "opencv" not in line), sep="\n")
print("numpy~={}.{}".format(*numpy.__version__.split(".")))
PYTHON
# JetPack 6 has CUDA 12, and the bindings' major version must not be ahead of the driver's.
if grep -qs R36 /etc/nv_tegra_release; then echo 'cuda-bindings<13' >>"$venv/requirements.txt"; fi
"$venv/bin/python" -m pip install --quiet --no-warn-conflicts --requirement "$venv/requirements.txt"
"$venv/bin/diffssr" doctor
