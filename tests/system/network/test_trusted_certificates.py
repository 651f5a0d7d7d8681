"""The configuration's trustedCertificates, in files as people save them."""

import codecs
import json
import ssl

import pytest

import forge
import harness
import network
from forge import HOST, SECRET


@pytest.fixture(scope="module")
def site():
    with forge.Site() as running, running.forge():
        yield running


@pytest.fixture(scope="module")
def other():
    with harness.scratch() as folder:
        network.make_tls(folder)
        yield (folder / "certificate.pem").read_bytes()


@pytest.fixture
def start(site, start_supervisor, scratch):
    """Starts a supervisor whose configuration names files, given by their contents, beside it."""
    def run(*contents):
        names = [f"authority-{number}.crt" for number in range(len(contents))]
        for name, data in zip(names, contents):
            if data is not None:
                (scratch / name).write_bytes(data)
        config = scratch / "config.json"
        config.write_text(json.dumps(site.dns.config(trustedCertificates=names)))
        with site.inside():
            return start_supervisor(config)
    return run


def fetch(jails):
    return harness.output(jails.sh(f'curl -sS -u "me:$TOKEN" https://{HOST}/hello',
                                   secrets=[SECRET]))


GOOD = {
    "CRLF": lambda pem, other: [pem.replace(b"\n", b"\r\n")],
    "BOM": lambda pem, other: [codecs.BOM_UTF8 + pem],
    "BOM in the second file": lambda pem, other: [other, codecs.BOM_UTF8 + pem],
    "comments": lambda pem, other: [b"# F\xf6retag\nsubject=CN = x\n\n" + other + b"# 2\n" + pem],
    "no last newline": lambda pem, other: [other.rstrip(), pem.rstrip()],
    "twice": lambda pem, other: [pem + pem, pem],
    "a long bundle": lambda pem, other: [other * 500 + pem],
}

BAD = {
    "missing": lambda pem: None,
    "empty": lambda pem: b"",
    "DER": lambda pem: ssl.PEM_cert_to_DER_cert(pem.decode()),
    "UTF-16": lambda pem: pem.decode().encode("utf-16"),
    "a web page": lambda pem: b"<html>Please log in</html>\n",
    "cut short": lambda pem: pem[:200],
    "a key": lambda pem: pem.replace(b"CERTIFICATE", b"PRIVATE KEY"),
}


@pytest.mark.parametrize("form", GOOD)
def test_a_file_is_read(site, start, other, form):
    assert fetch(start(*GOOD[form](site.certificate.read_bytes(), other))) == "hello"


@pytest.mark.parametrize("form", BAD)
def test_a_file_without_a_certificate_is_named(site, start, other, form):
    with pytest.raises(AssertionError, match=r"(?s)did not start.*authority-1\.crt"):
        start(other, BAD[form](site.certificate.read_bytes()))


def test_a_damaged_certificate_does_not_hide_the_next(site, start, other):
    lines = other.splitlines(keepends=True)
    try:
        jails = start(b"".join(lines[:2] + lines[4:]), site.certificate.read_bytes())
    except AssertionError as failure:
        assert "authority-0.crt" in str(failure)
    else:
        assert fetch(jails) == "hello"


def test_a_reload_reads_the_files_again(site, start, other, scratch):
    jails = start(other)
    assert "certificate" in fetch(jails)
    (scratch / "authority-0.crt").write_bytes(site.certificate.read_bytes())
    jails.reload()
    harness.wait_until(lambda: fetch(jails) == "hello")
    (scratch / "authority-0.crt").unlink()
    jails.reload()
    harness.wait_until(lambda: "authority-0.crt" in jails.log())
    assert fetch(jails) == "hello"


@pytest.mark.parametrize("change", [lambda path: path.chmod(0o666),
                                    lambda path: harness.give(path, harness.USER)],
                         ids=["writable", "a user's"])
def test_only_root_may_be_able_to_change_a_file(site, start, scratch, change):
    assert fetch(start(site.certificate.read_bytes())) == "hello"
    change(scratch / "authority-0.crt")
    with pytest.raises(AssertionError, match=r"(?s)did not start.*authority-0\.crt"):
        start(site.certificate.read_bytes())


@pytest.mark.parametrize("value", ["a.pem", [1], [""], ["."]], ids=repr)
def test_a_bad_value_is_refused(start_supervisor, value):
    with pytest.raises(AssertionError, match='tooljaild: .*(config.json:1:|"trustedCertificates")'):
        start_supervisor({"trustedCertificates": value})
