"""Kubernetes' own programs, on the loopback of a network namespace that has nothing else."""

import contextlib
import json
import os
import secrets
import subprocess
import time

import yaml

import harness

CHART = harness.SOURCE / "packaging/helm/tooljail"
EXAMPLE_POD = harness.SOURCE / "packaging/helm/agent-pod.yaml"
HOST_FROM_GUEST = "10.0.2.2"  # QEMU leads this address to the loopback
# A program ends with all its children, also if the tests are killed.
TIED = ["setpriv", "--pdeathsig=KILL", "unshare", "--pid", "--kill-child", "--mount-proc"]


class ControlPlane(contextlib.ExitStack):
    def __init__(self, programs):
        super().__init__()
        self.programs = programs
        self.folder = self.enter_context(harness.scratch())
        self.token = secrets.token_hex(16)
        self.env = {"PATH": f"{programs}:{os.environ['PATH']}", "HOME": str(self.folder),
                    "KUBECONFIG": str(self.folder / "kubeconfig")}
        self.prefix = []
        self.daemons = {}

    def start(self):
        holder = self.enter_context(subprocess.Popen(
            ["unshare", "--net", "sh", "-ec", "ip link set lo up; echo up; exec cat"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert holder.stdout.readline() == b"up\n"
        self.prefix = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]

        self.run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test",
                 "-addext", f"subjectAltName=IP:127.0.0.1,IP:{HOST_FROM_GUEST}",
                 "-keyout", "key", "-out", "certificate")
        (self.folder / "tokens").write_text(f"{self.token},admin,1,system:masters\n")
        self.write_kubeconfig("kubeconfig", "127.0.0.1")
        self.spawn("etcd", "etcd", "--data-dir=etcd", "--listen-client-urls=http://127.0.0.1:2379",
                   "--advertise-client-urls=http://127.0.0.1:2379")
        self.spawn("apiserver", "kube-apiserver", "--etcd-servers=http://127.0.0.1:2379",
                   "--bind-address=127.0.0.1", f"--advertise-address={HOST_FROM_GUEST}",
                   "--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24",
                   "--tls-cert-file=certificate", "--tls-private-key-file=key",
                   "--token-auth-file=tokens", "--authorization-mode=RBAC", "--allow-privileged",
                   "--service-account-key-file=key", "--service-account-signing-key-file=key",
                   "--service-account-issuer=test", "--kubelet-preferred-address-types=Hostname")
        self.wait(lambda: self.kubectl("get", "--raw=/readyz", check=False).returncode == 0,
                  "the API server", 180)

    def write_kubeconfig(self, name, address):
        cluster = {"server": f"https://{address}:6443",
                   "certificate-authority": str(self.folder / "certificate")}
        (self.folder / name).write_text(json.dumps({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}]}))

    def spawn(self, name, *argv, log=None, **env):
        """Starts a program that has to run until the end."""
        log = log or self.folder / f"{name}.log"
        with open(log, "wb") as output:
            process = subprocess.Popen([*self.prefix, *TIED, *argv], cwd=self.folder,
                                       env={**self.env, **env}, stdin=subprocess.DEVNULL,
                                       stdout=output, stderr=output)
        self.daemons[name] = process, log
        self.callback(process.wait)
        self.callback(process.kill)

    def wait(self, condition, what, seconds):
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            for name, (process, log) in self.daemons.items():
                assert process.poll() is None, f"{name} ended:\n{log.read_text()[-4000:]}"
            assert time.monotonic() < deadline, f"gave up waiting for {what}"
            time.sleep(1)
        return result

    def run(self, *argv, check=True, input=""):
        result = subprocess.run([*self.prefix, *map(str, argv)], cwd=self.folder, env=self.env,
                                input=input, capture_output=True, text=True, timeout=900)
        assert not check or result.returncode == 0, result.stdout + result.stderr
        return result

    def kubectl(self, *args, **options):
        return self.run("kubectl", *args, **options)

    def get(self, namespace, *what):
        return json.loads(self.kubectl("get", "-n", namespace, "-o", "json", *what).stdout)

    def create(self, namespace, thing, *args, **options):
        return self.kubectl("create", "-n", namespace, "-f", "-", *args, input=json.dumps(thing),
                            **options)

    def namespace(self, name, level):
        """Makes one, with that level of Pod Security."""
        labels = {"pod-security.kubernetes.io/enforce": level}
        self.create(name, {"apiVersion": "v1", "kind": "List", "items": [
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}},
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}]})
        return name

    def helm(self, verb, namespace, values, *args, **options):
        """Runs helm on the release `tooljail` of that namespace."""
        return self.run("helm", verb, "tooljail", CHART, "-n", namespace, "-f", "-", *args,
                        input=yaml.safe_dump(values), **options)
