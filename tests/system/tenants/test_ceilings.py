"""The configuration bounds each caller; a request only chooses within it."""

import os
import subprocess

import pytest

import harness
from harness import MIB, OTHER_USER, SECOND, USER, output
from tenants_support import TRUE, logged, own_policy, refused

GROUP, STRANGER = 4300, 4244


@pytest.fixture(scope="module")
def top():
    """Folders that USER owns, so that nothing but a ceiling keeps USER out."""
    with harness.scratch() as folder:
        for name in ["jobs/a", "jobs/ab", "jobs/b", "shared", "outside"]:
            (folder / name).mkdir(parents=True)
            (folder / name / "file").write_text(name)
        (folder / "jobs/a/to-b").symlink_to("../b")
        (folder / "jobs/a/to-outside").symlink_to(folder / "outside")
        (folder / "jobs/linked").symlink_to("b")
        (folder / "way-in").symlink_to("jobs/a")
        yield harness.give(folder, USER)


@pytest.fixture(scope="module")
def bounded(top):
    callers = [
        {"group": GROUP, "tenants": ["of-group"]},
        {"user": USER, "tenants": ["a", "ab", "b", "linked", "team-*", "default"],
         "policies": ["workspace", "readonly", "reaching"],
         "write": [f"{top}/jobs/{{tenant}}"], "read": [top / "shared"],
         "hosts": ["*.example.test:443"],
         "limits": {"memory": "256M", "tasks": 50, "cpu": "200%", "cpuTime": "1min",
                    "timeout": "2min", "output": "64K"}},
        {"user": OTHER_USER, "ownPolicies": False, "write": []},
    ]
    reaching = {"extends": "workspace", "read": [top / "outside"]}
    with harness.Supervisor({"callers": callers}, policies={"reaching": reaching}) as supervisor:
        yield supervisor


@pytest.fixture
def above(bounded, supervisor):
    """Checks that USER is refused a request which runs where there is no ceiling."""
    def check(saying, control_uid=USER, **fields):
        output(supervisor.run(TRUE, uid=control_uid, **fields))
        before = logged(bounded)
        with refused("NotPermitted", saying):
            bounded.run(TRUE, uid=USER, **fields)
        assert logged(bounded) == before
    return check


def test_request_within_the_ceiling_runs(bounded, top):
    receipt = bounded.sh('cat file "$1"/file; echo > made', top / "shared", uid=USER, tenant="a",
                         workspace=top / "jobs/a", read=[top / "shared"])
    assert output(receipt) == "jobs/ashared"
    assert (top / "jobs/a/made").stat().st_uid == USER


def test_tenants(bounded, above):
    assert bounded.run(TRUE, uid=USER, tenant="team-7")["tenant"] == "team-7"
    above("abc", tenant="abc")
    above("my-team-7", tenant="my-team-7")


@pytest.mark.parametrize("tenant", ["..", ".", "a/../b", "", "{tenant}", "*"])
def test_tenant_name_cannot_steer_a_root(bounded, top, tenant):
    with refused("InvalidRequest", "tenant"):
        bounded.run(TRUE, uid=USER, tenant=tenant, workspace=top / "jobs/b")


def test_entry_is_chosen_by_uid_then_group(bounded):
    for ids in [{"gid": GROUP}, {"groups": [GROUP]}]:
        with bounded.connect(STRANGER, **ids) as member:
            output(member.run(TRUE, tenant="of-group"))
            with refused("NotPermitted"):
                member.run(TRUE, tenant="a")
    with bounded.connect(USER, groups=[GROUP]) as both:
        output(both.run(TRUE, tenant="a"))
        with refused("NotPermitted"):
            both.run(TRUE, tenant="of-group")


def test_caller_without_an_entry_runs_nothing_but_root_does(bounded, supervisor, top):
    output(supervisor.run(TRUE, uid=STRANGER))
    with refused("NotPermitted"):
        bounded.run(TRUE, uid=STRANGER)
    output(bounded.run(TRUE, tenant="anyone", workspace=top / "outside"))


def test_root_is_bound_by_an_entry_of_its_own(start_supervisor):
    supervisor = start_supervisor({"callers": [{"user": 0, "tenants": ["a"]}]})
    output(supervisor.run(TRUE, tenant="a"))
    with refused("NotPermitted"):
        supervisor.run(TRUE, tenant="b")


def test_policies(bounded, above):
    output(bounded.run(TRUE, uid=USER, policy="readonly"))
    above("strict", policy="strict")
    above("must extend", policyFiles=own_policy(extends="strict"))
    above("must extend", policyFiles=[{"name": "own.json", "text": "{}"}])
    above("writable", policyFiles=own_policy(extends="readonly", workspace="write"))
    above("system calls", policyFiles=own_policy(syscalls="strict"))


def test_own_policy_files_can_be_forbidden(bounded):
    output(bounded.run(TRUE, uid=USER, policyFiles=own_policy()))
    output(bounded.run(TRUE, uid=OTHER_USER))
    with refused("NotPermitted", "polic"):
        bounded.run(TRUE, uid=OTHER_USER, policyFiles=own_policy())


def test_own_policy_file_is_held_to_the_ceiling(bounded, above, top):
    output(bounded.run(TRUE, uid=USER, policyFiles=own_policy(read=[top / "shared"])))
    above("outside", policyFiles=own_policy(read=[top / "outside"]))
    above("shared", policyFiles=own_policy(write=[top / "shared"]))
    above("memory", policyFiles=own_policy(limits={"memory": "257M"}))
    above("other.test", control_uid=None, policyFiles=own_policy(allowHosts=["other.test"]))
    above("memory", policyFiles=own_policy(extends="base.json")
          + own_policy(limits={"memory": "257M"}))


def test_installed_policy_is_held_to_the_roots(bounded):
    output(bounded.run(TRUE, policy="reaching"))
    with refused("NotPermitted", "outside"):
        bounded.run(TRUE, uid=USER, policy="reaching")


@pytest.mark.parametrize("field", ["workspace", "home", "read", "write"])
def test_tenant_cannot_name_anothers_folder(bounded, above, top, field):
    def grant(path):
        return {field: [top / path] if field in ("read", "write") else top / path}

    output(bounded.run(TRUE, uid=USER, tenant="b", **grant("jobs/b")))
    for path in ["jobs/b", "jobs/ab", "jobs", "jobs/a/../b", "outside"]:
        above("outside the folders", tenant="a", **grant(path))


@pytest.mark.parametrize("field", ["workspace", "home", "read", "write"])
def test_roots_are_checked_on_what_was_opened(bounded, above, top, field):
    def grant(path):
        return {field: [top / path] if field in ("read", "write") else top / path}

    output(bounded.run(TRUE, uid=USER, tenant="a", **grant("way-in")))
    above("jobs/b", tenant="a", **grant("jobs/a/to-b"))
    above("outside", tenant="a", **grant("jobs/a/to-outside"))
    above("jobs/b", tenant="linked", **grant("jobs/linked"))


def test_repeated_request_is_checked_again_after_a_swap(bounded, top):
    link = top / "swapped"
    link.symlink_to("jobs/a")
    with bounded.connect(USER) as connection:
        for _ in range(3):
            assert output(connection.run(["cat", "file"], tenant="a", workspace=link)) == "jobs/a"
        link.unlink()
        link.symlink_to("jobs/b")
        with refused("NotPermitted", "jobs/b"):
            connection.run(["cat", "file"], tenant="a", workspace=link)


def test_read_root_is_not_for_writing(bounded, above, top):
    output(bounded.run(TRUE, uid=USER, workspace=top / "shared", policy="readonly"))
    above("write", workspace=top / "shared")
    above("write", write=[top / "shared/file"])
    above("write", home=top / "shared", policy="readonly")


def test_empty_list_of_roots_allows_no_path(bounded, supervisor, top):
    output(supervisor.run(TRUE, uid=OTHER_USER, read=[top / "shared"]))
    with refused("NotPermitted", "shared"):
        bounded.run(TRUE, uid=OTHER_USER, read=[top / "shared"])


def test_hosts(bounded, above):
    """`true` connects to nothing: only the grant is under test."""
    output(bounded.run(TRUE, uid=USER, allowHosts=["api.example.test:443"]))
    for host in ["api.example.test:22", "badexample.test:443", "other.test:443"]:
        above(host, control_uid=None, allowHosts=[host])
    with refused("NotPermitted", "api.example.test"):
        bounded.run(TRUE, uid=OTHER_USER, allowHosts=["api.example.test:443"])


@pytest.mark.parametrize("name, most", [
    ("memoryBytes", 256 * MIB), ("tasks", 50), ("cpuPercent", 200), ("cpuTimeUsec", 60 * SECOND),
    ("timeoutUsec", 120 * SECOND), ("outputBytes", 65536)])
def test_limits(bounded, above, name, most):
    for limits in [{name: most}, {name: -1}, {}]:
        assert bounded.run(TRUE, uid=USER, limits=limits)["limits"][name] == most
    above("", limits={name: most + 1})


def test_reload_lowers_the_ceiling_of_an_open_connection(start_supervisor):
    supervisor = start_supervisor({"callers": [{"user": USER}]})
    with supervisor.connect(USER) as connection:
        for _ in range(3):
            output(connection.run(TRUE, tenant="a"))
        supervisor.write_config({"callers": [{"user": USER, "tenants": ["b"]}]})
        supervisor.reload()

        def is_refused():
            connection.send("Run", {"argv": TRUE, "tenant": "a"})
            return connection.receive().get("error", "").endswith(".NotPermitted")

        harness.wait_until(is_refused)


@pytest.mark.parametrize("owner, mode", [(0, 0o664), (0, 0o646), (USER, 0o644)])
def test_configuration_that_others_can_write_is_refused(scratch, owner, mode):
    config = scratch / "config.json"
    config.write_text("{}")

    def start(*args):
        return subprocess.run(
            [harness.TOOLJAILD, "--config", config, "--socket", scratch / "socket",
             "--state-dir", scratch / "state", *args],
            capture_output=True, text=True, timeout=harness.TIMEOUT)

    assert start("--check").returncode == 0
    os.chown(config, owner, USER)
    config.chmod(mode)
    for done in [start("--check"), start()]:
        assert done.returncode != 0 and str(config) in done.stderr
    assert not (scratch / "socket").exists()
