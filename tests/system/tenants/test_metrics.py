"""`tooljail metrics`, as Prometheus reads it."""

import shutil
import subprocess

import pytest

import harness
import tenants_support
from harness import OTHER_USER, USER
from surroundings import HOST_ENV
from tenants_support import TRUE, printed, refused, run_many

submit = tenants_support.submit


def scrape(supervisor, uid=None):
    text = printed(supervisor, "metrics", uid=uid)
    promtool = shutil.which("promtool", path=HOST_ENV.get("PATH"))
    assert promtool, "promtool is not on PATH; ./dev test fetches it"
    done = subprocess.run([promtool, "check", "metrics"], input=text, text=True,
                          capture_output=True, timeout=harness.TIMEOUT)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
    samples = [line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#")]
    assert len(dict(samples)) == len(samples)
    return {name.removeprefix("tooljail_"): float(value) for name, value in samples}


def test_counters_agree_with_the_receipts(start_supervisor):
    supervisor = start_supervisor({"standby": "0s"})
    assert scrape(supervisor)["running_calls"] == 0
    harness.wait_until(lambda: scrape(supervisor)["pool_workers"] == 4)
    receipts = run_many(supervisor, 3, tenant="a")
    supervisor.sh("kill -9 $$", tenant="b")
    with refused("InvalidRequest"):
        supervisor.run([])
    found = scrape(supervisor)
    assert found['calls_total{caller="0",outcome="exited"}'] == 3
    assert found['calls_total{caller="0",outcome="signaled"}'] == 1
    assert found['refusals_total{caller="0",error="InvalidRequest"}'] == 1
    assert found['launches_total{caller="0",source="pool"}'] == 4
    assert found['launch_seconds_count{caller="0"}'] == 4
    assert found['launch_seconds_sum{caller="0"}'] > 0
    assert found['queue_wait_seconds_bucket{caller="0",le="+Inf"}'] == 4
    for name, key in [("cpu", "cpuUsec"), ("wall", "wallUsec"), ("queue", "queueUsec")]:
        assert found[f'tenant_{name}_seconds_total{{caller="0",tenant="a"}}'] == pytest.approx(
            sum(receipt["usage"][key] for receipt in receipts) / harness.SECOND)


@pytest.mark.parametrize("name", ["read", "written"])
def test_bytes_have_a_series_only_where_the_host_measures_them(start_supervisor, name):
    supervisor = start_supervisor()
    figure = supervisor.run(TRUE, tenant="a")["usage"][f"{name}Bytes"]
    assert scrape(supervisor).get(f'tenant_{name}_bytes_total{{caller="0",tenant="a"}}') == figure


def test_caller_reads_only_its_own_figures(start_supervisor, submit):
    supervisor = start_supervisor({"pool": 0}, args=["--max-running", 1])
    supervisor.run(TRUE, uid=USER, tenant="private")
    for state in ["running", "queued", "queued"]:
        submit(supervisor, state, uid=USER)
    for reader in [None, USER]:
        found = scrape(supervisor, reader)
        assert (found["running_calls"], found["queued_calls"]) == (1, 2)
        assert found[f'tenant_calls_total{{caller="{USER}",tenant="private"}}'] == 1
        assert found[f'launches_total{{caller="{USER}",source="built"}}'] == 2
    found = scrape(supervisor, OTHER_USER)
    assert (found["running_calls"], found["queued_calls"]) == (0, 0)
    assert not [name for name in found if "caller" in name]


def test_invented_tenants_do_not_grow_the_labels(start_supervisor):
    supervisor = start_supervisor()
    with supervisor.connect() as connection:
        for number in range(270):
            connection.run(TRUE, tenant=f"t{number}")
    found = scrape(supervisor)
    assert len([name for name in found if name.startswith("tenant_calls_total")]) == 257
    assert found['tenant_calls_total{caller="0",tenant="(other)"}'] == 14
