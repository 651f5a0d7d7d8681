"""What the chart renders, as a real API server and the supervisor take it."""

import itertools
import json
import re
import subprocess

import pytest
import yaml

import harness
from control_plane import CHART, EXAMPLE_POD

pytestmark = pytest.mark.timeout(300 * harness.SLOW)

MODES = {"sidecar": "StatefulSet", "daemonset": "DaemonSet"}
TEXT = ('a: "b" \'c\' \\n # d\n---\nkind: Secret\n  {{ .Release.Name }} <no value> *x &y !!z %s\t\r'
        "é \x01\x7f\x85\xa0\u2028\ufeff\uffff \U0001f600 ")
numbers = itertools.count()


def install(kube, values, *args):
    """Gives the namespace, the workload as it was stored, and the configuration's files."""
    namespace = kube.namespace(f"test-{next(numbers)}", "privileged")
    kube.helm("install", namespace, values, *args)
    workload = kube.get(namespace, MODES[values.get("mode", "sidecar")], "tooljail")
    return namespace, workload, kube.get(namespace, "configmap", "tooljail")["data"]


def containers(pod_or_workload):
    pod = pod_or_workload["spec"].get("template", pod_or_workload)["spec"]
    return {one["name"]: one for one in pod.get("initContainers", []) + pod["containers"]}


def check_config(kube, files):
    (kube.folder / "config.json").write_text(files["config.json"])
    subprocess.run([harness.TOOLJAILD, "--check", "--config", kube.folder / "config.json"],
                   check=True)


def test_the_chart_is_clean_and_has_the_products_version(kube):
    kube.run("helm", "lint", "--strict", CHART)
    version = harness.cli("--version").stdout.split()[1]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version
    assert f"tooljail:{version}\n" in EXAMPLE_POD.read_text()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("metrics", [True, False])
def test_the_api_server_and_the_supervisor_accept_it(kube, mode, metrics):
    values = {"mode": mode, "metrics": {"enabled": metrics}, "config": {"budget": {"running": 9}},
              "resources": {"limits": {"memory": "1000Gi"}},
              "sidecar": {"log": {"persistent": metrics}, "serviceAccountToken": metrics}}
    namespace, workload, files = install(kube, values)
    # The server drops a field that it does not know, unless it is asked to be strict.
    kube.kubectl("apply", "--dry-run=server", "--validate=strict", "-f", "-",
                 input=kube.helm("template", namespace, values).stdout)

    pod = workload["spec"]["template"]["spec"]
    claims = [{"name": claim["metadata"]["name"], "persistentVolumeClaim": {"claimName": "any"}}
              for claim in workload["spec"].get("volumeClaimTemplates", [])]
    kube.create(namespace, {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "one"},
                            "spec": {**pod, "volumes": pod["volumes"] + claims}})
    assert pod["shareProcessNamespace" if mode == "sidecar" else "hostPID"]
    assert ("tooljail-metrics" in containers(workload)) == metrics
    for name, container in containers(kube.get(namespace, "pod/one")).items():
        assert container["securityContext"].get("runAsNonRoot", False) == (name != "tooljail")
        has_token = any("secrets" in mount["mountPath"] for mount in container["volumeMounts"])
        assert has_token == (name == "agent-host" and metrics)

    assert json.loads(files["config.json"])["budget"] == {"memory": 800 << 30, "running": 9}
    check_config(kube, files)


def test_a_client_of_the_daemonset_meets_the_restricted_level(kube):
    apps = kube.namespace("apps", "restricted")
    _, workload, _ = install(kube, {"mode": "daemonset", "daemonset": {"clientNamespaces": [apps]}})
    volume = kube.get(apps, "pv", kube.get(apps, "pvc", "tooljail-socket")["spec"]["volumeName"])
    folder = {"path": volume["spec"]["hostPath"]["path"], "type": "DirectoryOrCreate"}
    assert {"name": "tooljail-socket", "hostPath": folder} in \
        workload["spec"]["template"]["spec"]["volumes"]

    pod = yaml.safe_load(EXAMPLE_POD.read_text())
    kube.create(apps, pod, "--dry-run=server")
    pod["spec"]["volumes"][0] = {"name": "socket", "hostPath": folder}
    assert "PodSecurity" in kube.create(apps, pod, "--dry-run=server", check=False).stderr


@pytest.mark.parametrize("mode", MODES)
def test_a_users_text_stays_text(kube, mode):
    policy = {"extends": "workspace", "env": {"TEXT": TEXT}}
    host = {"image": "localhost/host", "args": [TEXT], "env": [{"name": "TEXT", "value": TEXT}]}
    _, workload, files = install(kube, {
        "mode": mode, "podAnnotations": {"note": TEXT}, "podLabels": {"on": "no", "size": "010"},
        "policies": {"true": policy}, "config": {"callers": [{"write": ["/work/" + TEXT]}]},
        "sidecar": {"agentHost": host, "user": 1000680000}},
        "--server-side=false")  # a server-side apply takes no control characters
    metadata = workload["spec"]["template"]["metadata"]
    assert metadata["annotations"]["note"] == TEXT
    assert (metadata["labels"]["on"], metadata["labels"]["size"]) == ("no", "010")
    assert json.loads(files["policy.true"]) == policy
    assert json.loads(files["config.json"])["callers"] == [{"write": ["/work/" + TEXT]}]
    if mode == "sidecar":
        stored = containers(workload)["agent-host"]
        assert {key: stored[key] for key in host} == host and "command" not in stored
        assert stored["securityContext"]["runAsUser"] == 1000680000


def test_the_manuals_values_work(kube):
    manual = (harness.SOURCE / "docs/deploying.md").read_text()
    sidecar, daemonset = re.findall(r"^```yaml\n(.*?)^```", manual, re.M | re.S)
    kube.namespace("agents", "restricted")
    for values in sidecar, daemonset:
        check_config(kube, install(kube, yaml.safe_load(values))[2])


def test_a_changed_policy_replaces_the_pods(kube):
    def checksum(tasks):
        values = {"policies": {"ours": {"extends": "workspace", "limits": {"tasks": tasks}}}}
        things = yaml.safe_load_all(kube.helm("template", "any", values).stdout)
        workload = next(thing for thing in things if thing["kind"] == "StatefulSet")
        return workload["spec"]["template"]["metadata"]["annotations"]["checksum/config"]

    assert checksum(1) == checksum(1) != checksum(2)


@pytest.mark.parametrize("values, cause", [
    ({"mode": "both"}, "/mode"),
    ({"metric": {}}, "metric"),
    ({"metrics": {"port": 80}}, "/metrics/port"),
    ({"image": {"tag": "1\nx: y"}}, "/image/tag"),
    ({"policies": {"../x": {}}}, "../x"),
    ({"resources": {"limits": {"memory": "2G"}}}, "/resources/limits/memory"),
    ({"resources": {"limits": None}}, "limits"),
    ({"drainSeconds": 90}, "terminationGracePeriodSeconds"),
    ({"sidecar": {"user": 0}}, "/sidecar/user"),
    ({"sidecar": {"user": 65520}}, "exporter"),
    ({"sidecar": {"agentHost": {"securityContext": {}}}}, "sidecar.user"),
    ({"daemonset": {"clientNamespaces": ["a, b"]}}, "/daemonset/clientNamespaces"),
    ({"config": {"drainTimeout": "1h"}}, "drainSeconds"),
    ({"config": {"budget": {"memory": "max"}}}, "/config/budget/memory"),
    ({"config": {"callers": [{"user": 1000}]}}, "needs read or write"),
    *(({"config": {"callers": [{"read": [root]}]}}, "token")
      for root in ["/", "/var", "//var//run/secrets", "/run/", "/{tenant}", "/var/{tenant}"]),
])
def test_bad_values_are_refused_with_the_cause(kube, values, cause):
    result = kube.helm("template", "any", values, check=False)
    assert result.returncode == 1 and cause in result.stderr, result.stderr
