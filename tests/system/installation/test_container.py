"""`tooljaild --container`. tests/deploy runs it in real containers."""

import pytest

import harness
import renewing

WEAKER = {"allowWatchdog": True}


def uids_of(supervisor, workspace):
    """Those of the server and of a jail's pid 1."""
    with supervisor.start(["sh", "-c", "echo up; sleep 600"], workspace=workspace) as call:
        call.expect(b"up\n")
        real = {int(harness.status(pid)["Uid"].split()[0])
                for pid in [supervisor.server(), *supervisor.children()]}
    return real - {0}


def test_supervisors_share_no_uid(start_supervisor, workspace):
    plain, other_plain = (uids_of(start_supervisor(), workspace) for _ in range(2))
    first, second = (uids_of(start_supervisor(WEAKER, ["--container"]), workspace)
                     for _ in range(2))
    assert len(plain) == 2 and plain == other_plain
    assert len(plain | first | second) == 6


def test_a_renewal_keeps_its_uids(scratch, workspace):
    with renewing.Installed(scratch / "prefix", WEAKER, ["--container"]) as supervisor:
        before = uids_of(supervisor, workspace)
        supervisor.upgrade()
        assert uids_of(supervisor, workspace) == before


def test_the_log_passes_to_a_server_with_another_uid(start_supervisor, scratch, workspace):
    def start(**options):
        return start_supervisor(WEAKER, ["--container"], **options)

    first = start(state_dir=scratch / "state")
    first.run(["true"], id="early", workspace=workspace)
    owner = (scratch / "state/receipts").stat().st_uid
    first.stop()
    start()  # takes the uid that has become free
    second = start(state_dir=scratch / "state")
    assert (scratch / "state/receipts").stat().st_uid != owner
    assert second.call("GetReceipt", id="early")["receipt"]["outcome"] == "exited"


def test_root_of_another_mount_namespace_is_refused(start_supervisor, supervisor):
    contained = start_supervisor(WEAKER, ["--container"])
    with supervisor.connect(mounts="true") as control:
        assert "calls" in control.call("List")
    with contained.connect(harness.USER, mounts="true") as user:
        assert "calls" in user.call("List")
    with contained.connect(mounts="true") as root:
        with pytest.raises(harness.Refused, match="own container"):
            root.call("List")


def test_weaker_limits_need_consent(start_supervisor):
    if harness.has_controllers():
        pytest.skip("needs a host without the cgroup v2 controllers")
    with pytest.raises(AssertionError, match="allowWatchdog"):
        start_supervisor({}, ["--container"])
