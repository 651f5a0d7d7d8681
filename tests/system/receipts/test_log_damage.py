"""The receipt log notices damage to its files, says where, and loses nothing more."""

import json
import os
import shutil

import pytest

import tenants_support
import test_receipt_log
from tenants_support import TRUE, logged, refused, run_many, tooljail
from test_receipt_log import outcomes, segments

submit = tenants_support.submit
state = test_receipt_log.state
restart = test_receipt_log.restart


def replace_with_copy(path):
    shutil.copy(path, path.with_name("copy"))
    path.with_name("copy").rename(path)


def append_to(path):
    with path.open("a") as file:
        file.write("a note")


# What is done to the open segment, and whether the receipt in it survives that.
ACCIDENTS = {
    "removed": (os.unlink, False),
    "renamed": (lambda path: path.rename(f"{path}.1"), False),
    "emptied": (lambda path: os.truncate(path, 0), False),
    "cut": (lambda path: os.truncate(path, path.stat().st_size - 10), True),
    "replaced": (replace_with_copy, True),
    "appended-to": (append_to, True),
    "folder-removed": (lambda path: shutil.rmtree(path.parent), False),
    "state-removed": (lambda path: shutil.rmtree(path.parents[1]), False),
}


@pytest.mark.parametrize("accident", ACCIDENTS)
def test_open_segment_damaged_under_the_supervisor(restart, state, submit, accident):
    damage, survives = ACCIDENTS[accident]
    supervisor = restart()
    supervisor.run(TRUE, id="before")
    submit(supervisor, "running", id="open")
    [path] = segments(state)
    damage(path)
    supervisor.run(TRUE, id="after")
    assert f"{path} was " in supervisor.log()
    kept = ["before"] if survives else []
    assert logged(supervisor) == kept + ["after"]
    assert json.loads(tooljail(supervisor, "usage", "--json").stdout)["complete"] is False

    supervisor.kill()
    supervisor = restart()
    assert outcomes(supervisor) == [(name, "exited") for name in kept + ["after"]] + [
        ("open", "interrupted")]
    for name in kept:
        assert supervisor.call("GetReceipt", id=name)["receipt"]["outcome"] == "exited"
    for name in ["before", "open", "after"]:
        with refused("DuplicateId"):
            supervisor.run(TRUE, id=name)


@pytest.mark.parametrize("damage", [os.unlink, replace_with_copy])
def test_receipt_of_a_call_that_ran_through_the_damage_is_kept(restart, state, submit, damage):
    supervisor = restart()
    call = submit(supervisor, "running", id="open")
    damage(segments(state)[0])
    supervisor.call("Cancel", id="open")
    assert call.reply()["warnings"] == []
    supervisor.kill()
    assert outcomes(restart()) == [("open", "canceled")]


def test_ids_outlast_a_removal_that_no_call_followed(restart, state):
    supervisor = restart()
    supervisor.run(TRUE, id="used")
    segments(state)[0].unlink()
    supervisor.stop()
    with refused("DuplicateId"):
        restart().run(TRUE, id="used")


@pytest.mark.parametrize("running", [True, False])
def test_reading_goes_past_an_old_segment_that_is_gone(restart, state, submit, running):
    supervisor = restart({"logSize": "1M"})
    call = submit(supervisor, "running", id="long")
    while len(segments(state)) < 2:
        run_many(supervisor, 1)
    supervisor.call("Cancel", id="long")
    call.reply()
    while len(segments(state)) < 3:
        run_many(supervisor, 1)
    supervisor.run(TRUE, id="last")
    everything = logged(supervisor)
    assert tooljail(supervisor, "receipts").stderr == ""

    first, second, _ = segments(state)
    lost = {json.loads(line)["id"] for line in second.read_text().splitlines()}
    if not running:
        supervisor.stop()
    second.unlink()
    if not running:
        supervisor = restart({"logSize": "1M"})
    assert "long" in lost and logged(supervisor) == [i for i in everything if i not in lost]
    assert str(second if running else first) in supervisor.log()
    assert "damaged or missing bytes" in tooljail(supervisor, "receipts").stderr
    supervisor.stop()
    with refused("DuplicateId"):
        restart({"logSize": "1M"}).run(TRUE, id="long")


def edit_line(path, number, old, new):
    lines = path.read_text().splitlines(keepends=True)
    assert old in lines[number]
    lines[number] = lines[number].replace(old, new, 1)
    path.write_text("".join(lines))


@pytest.mark.parametrize("line, kept", [(0, "ab"), (1, "b"), (2, "ab"), (3, "a")])
def test_one_record_with_another_version_is_damage(restart, state, line, kept):
    supervisor = restart()
    for name in "ab":
        supervisor.run(TRUE, id=name)
    supervisor.stop()
    [path] = segments(state)
    edit_line(path, line, '"v":1', '"v":3')
    supervisor = restart()
    assert f"{path} are damaged" in supervisor.log()
    assert outcomes(supervisor) == [(name, "exited") for name in kept]
    for name in "ab":
        with refused("DuplicateId"):
            supervisor.run(TRUE, id=name)


def test_log_of_a_later_version_is_named_and_left_alone(restart, state):
    supervisor = restart()
    for name in "ab":
        supervisor.run(TRUE, id=name)
    supervisor.stop()
    [path] = segments(state)
    for line in [2, 3]:
        edit_line(path, line, '"v":1', '"v":2')
    before = path.read_bytes()
    with pytest.raises(AssertionError, match=f"{path} was written by a later version"):
        restart()
    assert path.read_bytes() == before
