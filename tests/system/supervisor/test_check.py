"""`tooljaild --check` names what loads but can never work. A supervisor logs it and starts."""

import json
import subprocess

import pytest

import harness
from harness import USER, output
from tenants_support import TRUE


def check(scratch, config, *more):
    (scratch / "config.json").write_text(json.dumps(config))
    done = subprocess.run([harness.TOOLJAILD, "--check", "--config", scratch / "config.json",
                           *more], capture_output=True, text=True)
    return done.returncode, done.stderr


def entry(**keys):
    return {"callers": [{"user": USER, **keys}]}


@pytest.mark.parametrize("bad, good, saying", [
    (entry(policies=["strcit"]), entry(policies=["strict"]), 'did you mean "strict"'),
    (entry(tenants=["team-*"], tenantBudgets={"other": {"running": 1}}),
     entry(tenants=["team-*"], tenantBudgets={"team-a": {"running": 1}}), '"other" is no tenant'),
    (entry(tenantBudgets={"a b": {}}), entry(tenantBudgets={"a-b": {}}), '"a b" is no tenant'),
    ({"uids": {"count": 1}}, {"uids": {"count": 2}}, "leaves no uid for a call"),
], ids=["policy", "budget", "name", "uids"])
def test_setting_that_can_never_work_is_named(start_supervisor, scratch, bad, good, saying):
    assert check(scratch, good) == (0, "")
    status, said = check(scratch, bad)
    assert status == 1 and saying in said and str(scratch / "config.json") in said
    assert check(scratch, bad, "--service")[0] == 0  # as the unit runs it before a reload

    supervisor = start_supervisor(bad)
    assert saying in supervisor.log()
    if "callers" in bad:
        output(supervisor.run(TRUE))


def test_range_that_holds_an_account_is_named(scratch):
    (scratch / "passwd").write_text("taken:x:70001:70001::/:/bin/false\n")
    wrapper = harness.with_mounts(f"mount --bind {scratch}/passwd /etc/passwd")
    assert check(scratch, {}) == (0, "")
    done = subprocess.run([*wrapper, harness.TOOLJAILD, "--check", "--config",
                           scratch / "config.json"], capture_output=True, text=True)
    assert done.returncode == 1 and "the user taken" in done.stderr


@pytest.mark.parametrize("pattern", ["/r*", "/[r]un/tooljail", "/va?", "/*"])
def test_glob_cannot_bring_the_hosts_own_folders_into_the_view(scratch, pattern):
    assert check(scratch, {"view": ["/var/li?/dpkg"]}) == (0, "")
    status, said = check(scratch, {"view": [pattern]})
    assert status == 1 and "never sees the host's" in said
