"""The chart on a real kubelet with containerd, in a guest whose kernel holds the limits.

The control plane runs outside the guest, where it is not emulated. The guest's log is
build/cluster.log.
"""

import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml

import harness
from control_plane import EXAMPLE_POD, HOST_FROM_GUEST

pytestmark = pytest.mark.timeout(3600)

PATIENCE = 1200
TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount/token"
SMALL = {"resources": {"requests": {"cpu": "100m"}, "limits": {"memory": "512Mi"}},
         "config": {"launchTimeout": "2min"}, "probeSeconds": 60}
SLOW_TOOLS = [{"name": "TOOL_SECONDS", "value": "40"}]  # emulated, Python takes seconds to start
CONTROLLERS = ("statefulset,daemonset,nodelifecycle,garbagecollector,persistentvolume-binder,"
               "pvc-protection,pv-protection,root-ca-cert-publisher")


def make_pause_image(kube, cache):
    """A pod's first process, which only reaps."""
    kube.run("umoci", "init", "--layout", "pause")
    kube.run("umoci", "new", "--image", "pause:1")
    kube.run("tar", "-C", cache / "catatonit/usr/bin", "-cf", "layer.tar", "catatonit")
    kube.run("umoci", "raw", "add-layer", "--image", "pause:1", "layer.tar")
    kube.run("umoci", "config", "--image", "pause:1", "--config.user=65535:65535",
             "--config.entrypoint=/catatonit", "--config.entrypoint=-P")
    kube.run("tar", "-C", "pause", "-cf", "pause.tar", "oci-layout", "index.json", "blobs")


def is_ready(thing):
    return any((condition["type"], condition["status"]) == ("Ready", "True")
               for condition in thing["status"].get("conditions", []))


@pytest.fixture(scope="module")
def node(kube, image):
    cache = Path(os.environ["TOOLJAIL_TEST_CACHE"])
    make_pause_image(kube, cache)
    kube.write_kubeconfig("node.kubeconfig", HOST_FROM_GUEST)
    kube.spawn("guest", harness.SOURCE / "tests/vm/run", "6.12", Path(__file__).with_name("node"),
               kube.folder, kube.programs / "kubelet", cache, image,
               log=harness.BUILD / "cluster.log", TMPDIR=str(kube.folder), GUEST_PORT="10250",
               GUEST_CPUS=os.environ.get("GUEST_CPUS", "1"), GUEST_SECONDS="7200",
               GUEST_KVM=os.environ.get("GUEST_KVM", ""), TOOLJAIL_CACHE=str(cache))
    common = ["--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0"]
    kube.spawn("scheduler", "kube-scheduler", *common)
    kube.spawn("controllers", "kube-controller-manager", *common, f"--controllers={CONTROLLERS}",
               "--root-ca-file=certificate", "--node-monitor-grace-period=30m")
    kube.wait(lambda: any(map(is_ready, kube.get("default", "nodes")["items"])), "the node",
              PATIENCE)


class Pod:
    """The one pod of a namespace, once it is ready."""

    def __init__(self, kube, namespace, other_than=None):
        def find():
            return next((pod for pod in kube.get(namespace, "pods")["items"]
                         if is_ready(pod) and pod["metadata"]["uid"] != other_than), None)

        self.kube, self.namespace = kube, namespace
        found = kube.wait(find, f"a pod in {namespace}", PATIENCE)["metadata"]
        self.name, self.uid = found["name"], found["uid"]

    def exec(self, container, *argv, **options):
        return self.kube.kubectl("exec", "-n", self.namespace, self.name, "-c", container, "--",
                                 *argv, **options)

    def call(self, *args):
        """What `tooljail run` gives the agent host: its process, and the receipt."""
        script = ('cd /workspaces; mkdir -p w; tooljail run --workspace w --receipt r.json "$@" >&2'
                  "; cat r.json; rm -f r.json")
        result = self.exec("agent-host", "sh", "-c", script, "-", *args)
        return result.stderr, json.loads(result.stdout or "null")

    def receipts(self, *args):
        lines = self.exec("tooljail", "tooljail", "receipts", "--json", *args).stdout.splitlines()
        return [json.loads(line) for line in lines]

    def restarts(self):
        status = self.kube.get(self.namespace, "pod", self.name)["status"]
        return sum(one["restartCount"] for one in
                   status["containerStatuses"] + status.get("initContainerStatuses", []))


@pytest.fixture(scope="module")
def sidecar(kube, node):
    namespace = kube.namespace("sidecar", "privileged")
    kube.create(namespace, {
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "log"},
        "spec": {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "10Gi"},
                 "hostPath": {"path": "/scratch/log", "type": "DirectoryOrCreate"}}})
    kube.helm("install", namespace, {
        **SMALL, "sidecar": {"serviceAccountToken": True, "agentHost": {"env": SLOW_TOOLS}},
        "policies": {"ours": {"extends": "workspace", "limits": {"tasks": 33}}}})
    return Pod(kube, namespace)


@pytest.fixture(scope="module")
def daemon(kube, node):
    kube.namespace("apps", "restricted")
    namespace = kube.namespace("daemon", "privileged")
    kube.helm("install", namespace, {**SMALL, "mode": "daemonset", "drainSeconds": 600,
                                     "terminationGracePeriodSeconds": 700,
                                     "daemonset": {"clientNamespaces": ["apps"]}})
    return Pod(kube, namespace)


def start_client(kube, name, **container):
    pod = yaml.safe_load(EXAMPLE_POD.read_text())
    pod["spec"]["containers"][0].update(container)
    kube.create("apps", {**pod, "metadata": {"name": name}})


def check_example(kube, namespace, pod):
    def finished():
        text = kube.kubectl("logs", "-n", namespace, pod, "-c", "agent-host", check=False).stdout
        return text if "team-c" in text else None

    first, second, third = kube.wait(finished, "the example's output", PATIENCE).splitlines()
    assert first == r"team-a: '42\n'"
    assert "No such file or directory" in second
    assert "[timeout]" in third


def test_the_example_runs_beside_a_sidecar(kube, sidecar):
    check_example(kube, sidecar.namespace, sidecar.name)


def test_the_kernel_holds_a_calls_limits(sidecar):
    fill = ["--", "dd", "if=/dev/zero", "of=/dev/null", "bs=64M", "count=1"]
    _, roomy = sidecar.call("--memory", "128M", "--cpu", "90%", "--policy", "ours", *fill)
    assert (roomy["outcome"], roomy["exitCode"], roomy["limits"]["tasks"]) == ("exited", 0, 33)
    enforced = roomy["enforced"]
    assert [enforced[key] for key in ("memory", "tasks", "cpu")] == ["cgroup"] * 3
    assert enforced["identity"] != "caller"
    assert sidecar.call("--memory", "32M", *fill)[1]["outcome"] == "memory"


def test_a_call_cannot_outgrow_the_pod_or_take_the_supervisor_along(sidecar):
    _, receipt = sidecar.call("--memory", "2G", "--", "dd", "if=/dev/zero", "of=/dev/null",
                              "bs=1G", "count=1")
    assert receipt["outcome"] == "memory"
    assert 256 << 20 < receipt["usage"]["memoryPeakBytes"] < 512 << 20
    assert sidecar.restarts() == 0


def test_a_jail_does_not_get_the_token(sidecar):
    assert sidecar.exec("agent-host", "cat", TOKEN).stdout.count(".") == 2
    said, receipt = sidecar.call("--", "sh", "-c", f"cat {TOKEN} /proc/*/root{TOKEN}")
    assert (receipt["outcome"], receipt["exitCode"]) == ("exited", 1)
    assert "No such file" in said and "eyJ" not in said
    said, _ = sidecar.call("--read", Path(TOKEN).parent, "--", "cat", TOKEN)
    assert "ceiling" in said and "eyJ" not in said


def test_the_exporter_serves_every_callers_figures_and_cannot_call(sidecar):
    sidecar.call("--tenant", "scraped", "--", "true")
    address = sidecar.kube.get(sidecar.namespace, "pod", sidecar.name)["status"]["podIP"]
    text = sidecar.exec("agent-host", "curl", "-fsS", f"http://{address}:9464/metrics").stdout
    assert 'tooljail_tenant_calls_total{caller="1000",tenant="scraped"} 1' in text
    assert 'tenant="probe"' in text
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    refusal = sidecar.exec("tooljail-metrics", "tooljail", "run", "--workspace=/usr", "true",
                           check=False)
    assert refusal.returncode == 125 and "may only read" in refusal.stderr


def test_the_example_runs_in_a_restricted_pod_through_the_daemonset(kube, daemon):
    start_client(kube, "agent-host", env=SLOW_TOOLS)
    check_example(kube, "apps", "agent-host")
    tenants = {one["tenant"] for one in daemon.receipts() if one["callerUid"] == 1000}
    assert tenants == {"team-a", "team-b", "team-c"}


def test_two_supervisors_share_no_uid_and_keep_their_jails_in_their_pods(sidecar, daemon):
    for pod in sidecar, daemon:
        pod.exec("tooljail", "sh", "-ec", "cd /probe; tooljail session open --id kept;"
                 "tooljail run --session kept --detach -- sleep 9999")
    # The DaemonSet sees every process of the node.
    script = ("for p in /proc/[0-9]*; do while read -r key real effective _; do"
              " [ $key != Uid: ] || break; done <$p/status && read -r group <$p/cgroup &&"
              " echo $real $effective $group; done 2>/dev/null; true")
    processes = [line.split() for line in
                 daemon.exec("tooljail", "sh", "-c", script).stdout.splitlines()]
    ours = [process for process in processes if "/tooljail-" in process[2]]
    uids = []
    for pod in sidecar, daemon:
        inside = [process for process in ours if f"pod{pod.uid.replace('-', '_')}" in process[2]]
        assert any("/calls/" in group for _, _, group in inside)
        uids.append({int(uid) for process in inside for uid in process[:2]} - {0})
        ours = [process for process in ours if process not in inside]
        pod.exec("tooljail", "tooljail", "session", "close", "kept")
    assert not ours
    assert all(len(used) >= 3 for used in uids), uids  # the server, pid 1 and the tool
    assert not uids[0] & uids[1]


def test_a_call_finishes_while_the_daemonset_is_replaced(kube, daemon):
    tool = "echo begun; until [ -e go ]; do sleep 5; done; echo done"
    start_client(kube, "late", workingDir="/workspaces", command=[
        "tooljail", "run", "--id", "last", "--timeout", "1h", "--", "sh", "-c", tool])

    def said():
        return kube.kubectl("logs", "-n", "apps", "late", check=False).stdout

    def inside(*argv, **options):
        return kube.kubectl("exec", "-n", "apps", "late", "--", *argv, **options)

    assert kube.wait(said, "the call", PATIENCE) == "begun\n"
    kube.kubectl("delete", "pod", "-n", daemon.namespace, daemon.name, "--wait=false")
    kube.wait(lambda: inside("tooljail", "run", "true", check=False).returncode == 125,
              "the drain", PATIENCE)
    inside("touch", "go", check=False)  # the container may end under it
    successor = Pod(kube, daemon.namespace, other_than=daemon.uid)
    assert said() == "begun\ndone\n"
    assert [one["outcome"] for one in successor.receipts() if one["id"] == "last"] == ["exited"]


def test_the_log_and_its_cursor_outlast_a_pod(kube, sidecar):
    cursor = ["--cursor-file", "/var/lib/tooljail/test.cursor"]
    assert sidecar.receipts(*cursor)
    sidecar.call("--id", "unread", "--", "true")
    kube.kubectl("delete", "pod", "-n", sidecar.namespace, sidecar.name)
    successor = Pod(kube, sidecar.namespace, other_than=sidecar.uid)
    ids = [one["id"] for one in successor.receipts(*cursor)]
    assert ids[0] == "unread" and ids.count("unread") == 1
