"""The request rules that the docs recommend. The token would allow everything, and each refused
step succeeds once the rules that the denials name are added."""

import json

import pytest

import forge
import harness
import network
from forge import HOST, SECRET
from network import denied
from network_tools import need, need_module

CLONE = [f"GET {HOST}/team/app.git/info/refs?service=git-upload-pack",
         f"POST {HOST}/team/app.git/git-upload-pack"]
PUSH = [f"GET {HOST}/team/app.git/info/refs?service=git-receive-pack",
        f"POST {HOST}/team/app.git/git-receive-pack"]
NPM_INSTALL = [f"GET {HOST}/*", f"POST {HOST}/-/npm/v1/security/*"]
PIP_INSTALL = [f"GET {HOST}/simple/*", f"GET {HOST}/packages/*"]


@pytest.fixture(scope="module")
def site():
    with forge.Site() as running:
        yield running


@pytest.fixture
def web(site):
    with site.forge() as server:
        yield server


@pytest.fixture
def sh(site, workspace):
    def run(rules, script):
        return site.jails.sh(script, workspace=workspace, allowRequests=rules, secrets=[SECRET],
                             env={**forge.IDENTITY, "PIP_CONFIG_FILE": "/dev/null"})
    return run


def succeeds(receipt):
    text = harness.output(receipt)
    assert receipt["denials"] == []
    return text.strip()


def refused(receipt):
    assert receipt["exitCode"] != 0 and "403" in receipt["stderr"]["text"], receipt
    return list(denied(receipt, "request"))


def test_clone_but_not_push(sh, web):
    remote = forge.make_repository(web.folder / "team/app.git")
    push = f'git -C app push -q "https://me:$TOKEN@{HOST}/team/app.git" main'
    assert succeeds(sh(CLONE, f"""set -e
        git clone -q --depth 1 "https://me:$TOKEN@{HOST}/team/app.git" app && cd app
        git -c protocol.version=0 fetch -q --unshallow
        git commit -q --allow-empty -m new && git rev-list --count HEAD""")) == "4"
    assert refused(sh(CLONE, push)) == [f"GET {HOST}:443/team/app.git/info/refs"]
    assert refused(sh(CLONE + PUSH[:1], push)) == [f"POST {HOST}:443/team/app.git/git-receive-pack"]
    assert forge.git(remote, "rev-list", "--count", "main") == "3"
    succeeds(sh(CLONE + PUSH, push))
    assert forge.git(remote, "rev-list", "--count", "main") == "4"


def test_clone_one_repository_and_no_other(sh, web):
    forge.make_repository(web.folder / "team/other.git")
    clone = f'git clone -q "https://me:$TOKEN@{HOST}/team/other.git" && cat other/file'
    assert refused(sh(CLONE, clone)) == [f"GET {HOST}:443/team/other.git/info/refs"]
    assert not web.served
    assert succeeds(sh([rule.replace("app", "other") for rule in CLONE], clone)) == "hello"


@pytest.mark.peers
def test_npm_install_but_not_publish(sh, web, workspace):
    need("npm")
    network.publish_to_npm(web, "@team/demo", "console.log('hello')")
    (workspace / "package.json").write_text(json.dumps({"name": "@team/app", "version": "1.0.0"}))
    (workspace / ".npmrc").write_text(f"registry=https://{HOST}/\n//{HOST}/:_authToken=${{TOKEN}}\n"
                                      "update-notifier=false\nfetch-retries=0\n")
    assert succeeds(sh(NPM_INSTALL,
                       "npm install @team/demo >&2 && node node_modules/@team/demo")) == "hello"
    assert web.uploads() == [("POST", "/-/npm/v1/security/advisories/bulk")]
    web.served.clear()
    missing = refused(sh(NPM_INSTALL, "npm publish"))
    assert (missing, web.uploads()) == ([f"PUT {HOST}:443/@team%2Fapp"], [])
    succeeds(sh(NPM_INSTALL + missing, "npm publish"))
    assert web.uploads() == [("PUT", "/@team%2Fapp")]


@pytest.mark.peers
def test_pip_install_but_not_upload(sh, web):
    need_module("pip")
    network.publish_to_pip(web, "print('hello')")
    assert succeeds(sh(PIP_INSTALL, f"""
        /usr/bin/python3 -m pip install -q --retries 0 --disable-pip-version-check --target lib \
            --index-url "https://me:$TOKEN@{HOST}/simple" demo &&
        python3 lib/demo.py""")) == "hello"
    upload = f"""curl -fsS -u "__token__:$TOKEN" -F :action=file_upload -F content=@lib/demo.py \
                 https://{HOST}/legacy/"""
    missing = refused(sh(PIP_INSTALL, upload))
    assert (missing, web.uploads()) == ([f"POST {HOST}:443/legacy/"], [])
    succeeds(sh(PIP_INSTALL + missing, upload))
    assert web.uploads() == [("POST", "/legacy/")]
