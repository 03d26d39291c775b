import pytest

from diffssr.core.errors import DiffssrError
from diffssr.ros.parts import is_bag, parts_of

RECENT = ["0_run_2026_03_02-10_00_50.mcap", "1_run_2026_03_02-10_01_20.mcap", "10_run_2026_03_02-10_02_00.mcap"]


def folder(path, names, listed=None):
    for name in names:
        (path / name).touch()
    if listed:
        (path / "metadata.yaml").write_text(f"rosbag2_bagfile_information:\n  relative_file_paths: {listed}\n")
    assert is_bag(path)
    return [part.name for part in parts_of(path)]


@pytest.mark.parametrize(
    "names",
    [
        RECENT,
        ["rosbag2_2026_03_02-10_00_50_2.db3", "rosbag2_2026_03_02-10_00_50_10.db3"],
        ["run_2026-03-02-10-00-50_0.bag", "run_2026-03-02-10-01-20_1.bag.active"],
    ],
)
def test_without_metadata_the_numbers_give_the_order(tmp_path, names):
    assert folder(tmp_path, names) == names


def test_the_metadata_gives_the_parts_and_their_order(tmp_path, caplog):
    listed = ["run/b_1.db3.zstd", "gone_2.db3", "a_0.db3"]
    assert folder(tmp_path, ["a_0.db3", "b_1.db3.zstd", "other_0.db3"], listed) == ["b_1.db3.zstd", "a_0.db3"]
    assert "lacks gone_2" in caplog.text and "does not list other_0.db3" in caplog.text


@pytest.mark.parametrize("names", [["a_0.mcap", "a_1.mcap", "b_0.mcap"], [*RECENT, "0_run_2026_03_03-09_00_00.mcap"]])
def test_two_recordings_are_never_interleaved(tmp_path, names):
    with pytest.raises(DiffssrError, match="more than one recording"):
        folder(tmp_path, names)
