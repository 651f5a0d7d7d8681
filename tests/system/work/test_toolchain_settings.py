"""The caller's time zone, locale and certificates."""

import shutil

import pytest

import cli_support
from cli_support import printed, script

caller = cli_support.caller

CERTIFICATE = "-----BEGIN CERTIFICATE-----"


def test_the_time_zone_comes_along(caller, scratch):
    own = shutil.copy("/usr/share/zoneinfo/Asia/Tokyo", scratch)
    for zone in "Asia/Tokyo", "JST-9", f":{own}":
        caller.env["TZ"] = zone
        assert caller.output("date", "-d@0", "+%H") == "09\n"
    assert caller.output("--env", "TZ=UTC", "date", "-d@0", "+%H") == "00\n"


def test_only_a_locale_that_the_jail_can_load_comes_along(caller, scratch):
    shutil.copytree("/usr/lib/locale/C.utf8", scratch / "locales/own")
    caller.env.update(LANG="xx_YY.UTF-8", LC_TIME="C.utf8", LC_COLLATE="POSIX", LC_NUMERIC="own",
                      LC_TOKEN="C", LOCPATH=str(scratch / "locales"))
    assert printed(caller.sh("env | grep ^L | sort; locale >/dev/null")).split() == [
        "LANG=C.UTF-8", "LC_COLLATE=POSIX", "LC_TIME=C.utf8"]


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE",
                                      "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO"])
def test_certificates_come_along_without_their_neighbours(caller, variable):
    caller.env[variable] = str(script(caller.home / "tls/ca.pem", CERTIFICATE))
    key = script(caller.home / "tls/key.pem", "secret")
    assert caller.sh(f"cat ${variable} {key}").stdout == f"{CERTIFICATE}\n"


def test_folders_of_certificates_come_along(caller):
    folders = [script(caller.home / name / "ca.pem", CERTIFICATE).parent for name in "ab"]
    caller.env["SSL_CERT_DIR"] = f"{folders[0]}:/missing:{folders[1]}"
    assert printed(caller.sh("IFS=:; for each in $SSL_CERT_DIR; do cat $each/*; done")) == \
        f"{CERTIFICATE}\n" * 2


@pytest.mark.parametrize("variable, text", [
    ("SSL_CERT_FILE", f"{CERTIFICATE}\n-----BEGIN EC PRIVATE KEY-----"), ("SSL_CERT_FILE", "token"),
    ("SSL_CERT_DIR", "-----BEGIN PRIVATE KEY-----"), ("TZ", "token")])
def test_a_variable_that_names_a_secret_is_left_out_and_named(caller, variable, text):
    secret = script(caller.home / "tls/file", text)
    named = secret.parent if variable == "SSL_CERT_DIR" else secret
    caller.env[variable] = str(named)
    show = f"cat {secret} 2>/dev/null; echo ran ${variable}"
    done = caller.sh(show)
    assert (done.stdout, done.stderr.count("\n")) == ("ran\n", 1)
    assert f"{variable} is not passed on" in done.stderr
    assert printed(caller.sh(show, "--read", named)) == f"{text}\nran {named}\n"
