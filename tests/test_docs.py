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
MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PAGES = {path.relative_to(ROOT).as_posix(): path for path in MANUAL}
MAX_WORDS = 14_000


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", PAGES[page].read_text())


def prose(path):
    return re.sub(r"(?ms)^```.*?^```", "", path.read_text())


def links(path):
    """Each link within the repository, as its file and its anchor."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(path))
    return [((path.parent / (target or path.name)).resolve(), anchor) for target, anchor in found]


def anchors(path):
    headings = re.findall(r"(?m)^#+ (.*)", prose(path).lower())
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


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
    assert unknown_flags(prose(PAGES[page]), every) == set()


@pytest.mark.parametrize("page", PAGES)
def test_python_blocks_compile_and_their_names_exist(page):
    for block in blocks(page, "python"):
        compile(block, page, "exec")
        assert set(re.findall(r"\bdiffssr\.(\w+)\(", block)) <= set(diffssr.__all__)


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_lead_somewhere(page):
    for linked, anchor in links(ROOT / page):
        assert linked.exists(), linked
        assert not anchor or anchor in anchors(linked), f"{linked}#{anchor}"


def test_pages_that_the_code_names_exist():
    folders = ("diffssr", "export", "engines", "calibration", "scripts", "tests/benchmarks")
    code = "".join(path.read_text() for folder in folders for path in (ROOT / folder).rglob("*.py"))
    named = set(re.findall(r"docs/[\w/-]+\.md", code))
    assert named and named <= set(PAGES)


def test_the_readme_lists_every_page_and_no_picture_is_unused():
    assert {path.resolve() for path in MANUAL[1:]} <= {linked for linked, _ in links(ROOT / "README.md")}
    pictures = {path.resolve() for path in (ROOT / "docs").rglob("*.png")}
    assert pictures <= {linked for path in MANUAL for linked, _ in links(path)}


def test_the_api_page_lists_every_name():
    assert set(diffssr.__all__) <= set(re.findall(r"`(\w+)`", PAGES["docs/reference/api.md"].read_text()))


def test_the_manual_can_be_read_in_one_sitting():
    assert sum(len(path.read_text().split()) for path in MANUAL) <= MAX_WORDS
