"""A session lives through upgrades, and still ends with its supervisor."""

import os

import pytest

import harness
import network
from harness import USER, output, wait_until
from renewing import DevServer, Installed, replace


@pytest.fixture
def installed():
    with harness.scratch() as prefix, network.serving(network.Dns()) as dns:
        config = dns.config(drainTimeout="1h", pool=0, standby="0s")
        with Installed(prefix, config) as own:
            yield own


def outcome_at_next_start(installed, start_supervisor, session):
    later = start_supervisor(state_dir=installed.state_dir)
    return later.call("GetReceipt", id=session)["receipt"]["outcome"]


@pytest.mark.guest
def test_its_processes_and_its_proxy_go_on(installed, scratch):
    with network.serving(network.Web(scratch)) as web:
        host = f"web.mirror.test:{web.port}"
        session = installed.call("OpenSession", allowHosts=[host])["session"]
        dev_server = DevServer(installed.connect, session)
        output(installed.sh("sleep 600 & echo $! >/tmp/pid", session=session))
        counts = []
        for _ in range(3):
            installed.upgrade()
            counts.append(len(installed.descriptors(installed.pid)))
            assert dev_server.answers()
            script = 'kill -0 "$(cat /tmp/pid)" && curl -s "http://$1/hello"'
            assert output(installed.sh(script, host, session=session)) == "hello"
    assert len(set(counts)) == 1
    assert installed.call("CloseSession", session=session)["receipt"]["outcome"] == "closed"
    wait_until(lambda: not installed.children() and not installed.leaves())


def test_it_stays_its_callers(installed):
    session = installed.call("OpenSession", uid=USER)["session"]
    installed.upgrade()
    output(installed.run(["true"], session=session, uid=USER))
    with pytest.raises(harness.Refused, match="NoSuchSession"):
        installed.run(["true"], session=session, uid=harness.OTHER_USER)


def draining(installed, workspace):
    """A session, in a renewal that waits until something is written to workspace/gate."""
    session = installed.call("OpenSession")["session"]
    os.mkfifo(workspace / "gate")
    installed.start(["cat", "gate"], workspace=workspace)
    installed.upgrade(until="renewing, once")
    return session


def test_it_goes_on_if_the_exec_fails(installed, workspace):
    session = draining(installed, workspace)
    replace(installed.program, b"no program")
    (workspace / "gate").write_text("")
    output(installed.run(["true"], session=session))


def test_a_stop_during_the_renewal_closes_it(installed, workspace, start_supervisor):
    session = draining(installed, workspace)
    installed.process.terminate()
    (workspace / "gate").write_text("")
    assert installed.process.wait(harness.TIMEOUT) == 0
    assert outcome_at_next_start(installed, start_supervisor, session) == "interrupted"


def test_it_ends_with_the_renewed_monitor(installed, start_supervisor):
    session = installed.call("OpenSession")["session"]
    installed.run(["sleep", "600"], session=session, detach=True)
    installed.upgrade()
    children = installed.children()
    installed.process.kill()
    wait_until(lambda: children and not any(map(harness.is_running, children)))
    assert outcome_at_next_start(installed, start_supervisor, session) == "interrupted"
    installed.kill()
