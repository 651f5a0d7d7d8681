"""A look at a stage or its workspace fails, and that is not taken for an answer."""

import os

import pytest

import harness
from meddling import failing
from stages_support import CLEAN, Stage, stored


@pytest.fixture
def stage(start_supervisor, workspace):
    return Stage(start_supervisor({"pool": 0, "stageExpiry": "1h"}), workspace)


def test_a_stage_whose_age_is_unknown_does_not_expire(stage):
    stage.out("echo new >file")
    with failing(stage.supervisor, "newfstatat", "error=EIO:when=2+", stage.folder) as log:
        stage.supervisor.call("ListStages")
        assert "INJECTED" in log.read_text()
    assert stored(stage.supervisor) == [stage.folder.name]


def test_no_file_is_committed_without_its_attributes(stage, workspace):
    (workspace / "file").touch()
    os.setxattr(workspace / "file", "user.note", b"kept")
    stage.out("echo new >file")
    with failing(stage.supervisor, "flistxattr", "error=EIO"):
        with pytest.raises(harness.Refused, match="Input/output error"):
            stage.commit()
    assert stage.commit() == CLEAN
    assert os.getxattr(workspace / "file", "user.note") == b"kept"


def test_a_folder_above_a_hidden_path_is_not_hidden_with_it(stage, workspace):
    (workspace / "settings").mkdir()
    (workspace / "settings/plain").touch()
    assert stage.out("ls settings", hide=["settings/key"]) == "plain"
    with failing(stage.supervisor, "newfstatat", "error=ESTALE", "settings"):
        receipt = stage.sh("ls settings", hide=["settings/key"])
    assert receipt["outcome"] == "setup_failed" and "prepare an overlay" in receipt["message"]
