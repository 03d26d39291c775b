"""The manual against the product: its commands run or, where they need hardware, parse."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import diffssr
from tests.support.flags import COMMANDS, flags_of, unknown_flags

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", PAGES[page].read_text())


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs") / "demo"
    subprocess.run([sys.executable, "-m", "diffssr", "demo", "-o", folder], check=True)
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh")])
def test_every_sh_block_runs(page, demo, tmp_path):
    shutil.copytree(demo, tmp_path / "demo")
    for name in ("scripts", "tests"):
        (tmp_path / name).symlink_to(ROOT / name)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    script = ["bash", "-exo", "pipefail", "-c", "".join(blocks(page, "sh"))]
    done = subprocess.run(script, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.parametrize("page", PAGES)
def test_every_other_command_parses(page):
    text = "".join(blocks(page, "console")).replace("\\\n", " ")
    for line in re.findall(r"(?m)^(?:\$ )?diffssr (.*?)(?: --ros-args.*| [|>&].*)?$", text):
        name, *arguments = shlex.split(line, comments=True)
        COMMANDS[name].make_context(name, arguments)
    every = set().union(*map(flags_of, COMMANDS))
    prose = re.sub(r"(?ms)^```.*?^```", "", PAGES[page].read_text())
    assert unknown_flags(prose, every) == set()


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere_and_python_names_exist(page):
    text = PAGES[page].read_text()
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        linked = PAGES[page].parent / (target or page)
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings], target
    for block in blocks(page, "python"):
        compile(block, page, "exec")
        assert set(re.findall(r"\bdiffssr\.(\w+)\(", block)) <= set(diffssr.__all__)


def test_the_readme_lists_every_page_and_the_api_page_every_name():
    assert set(re.findall(r"\(docs/([\w-]+\.md)", PAGES["README.md"].read_text())) == set(PAGES) - {"README.md"}
    assert set(diffssr.__all__) <= set(re.findall(r"`(\w+)`", PAGES["api.md"].read_text()))
