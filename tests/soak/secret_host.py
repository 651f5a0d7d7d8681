"""The host of the secrets: servers on loopback that note each token, and say it back."""

import contextlib
import json
import re

from audit import network

MARK = "Vq3xK8mT1zR6"  # in every value, so that one search finds any of them
PLACEHOLDER = re.compile(r"tooljail_[0-9a-f]{32}")


class Echo(network.Pages):
    def do_GET(self):
        token = self.headers.get("X-Token", "")
        self.server.tokens[self.path[1:]] = token
        self.answer(f"echo {token}\n".encode())


class SecretHost:
    """`tokens` has what each call has sent, by its name. `config` is for the supervisor."""

    def __init__(self, stack, folder):
        self.tokens = {}
        self.plain = network.Web(folder)
        self.secure = network.Web(folder, tls=network.make_tls(folder))
        for web in self.plain, self.secure:
            web.pages, web.tokens = Echo, self.tokens
            stack.enter_context(network.serving(web))
        self._dns = stack.enter_context(network.serving(network.Dns()))
        self.config = self._dns.config(trustedCertificates=[folder / "certificate.pem"])

    def forget(self):
        self.tokens.clear()
        self._dns.asked.clear()

    def secret(self, name):
        return {"name": "TOKEN", "value": f"{MARK}-{name}",
                "hosts": [f"http://{self.plain.target()}", self.secure.target()]}

    def script(self, name, has_tls):
        """Sends the token, and prints the answer and all of its own environment."""
        url = (self.secure if has_tls else self.plain).url(f"/{name}")
        return f'curl -fsS -H "X-Token: $TOKEN" {url} && env'

    def check(self, name, secret, receipt):
        """Of a call that has run `script` to its end."""
        check_no_value(json.dumps(receipt), f"the reply to call {name}")
        assert self.tokens.pop(name, None) == secret["value"], f"the host lacks it: {receipt}"
        echo, *variables = receipt["stdout"]["text"].splitlines()
        placeholder = echo.removeprefix("echo ")
        assert PLACEHOLDER.fullmatch(placeholder) and f"TOKEN={placeholder}" in variables, receipt


def check_no_value(text, where):
    assert MARK not in text, f"a secret's value is in {where}"


class LogSearch:
    """Looks for values in what the supervisor has logged since the last look.

    The ledger has read that part of the log just before, so none of it has been rotated away.
    """

    def __init__(self, supervisor):
        self.supervisor, self._sizes, self.rotated = supervisor, {}, 0

    def check(self):
        paths = [self.supervisor.folder / "stderr", *self.supervisor.state_dir.glob("receipts/*")]
        sizes = {}
        for path in paths:
            with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:  # rotated away
                file.seek(max(self._sizes.get(path, 0) - len(MARK), 0))
                check_no_value(file.read().decode("latin-1"), path)
                sizes[path] = file.tell()
        self.rotated += len(self._sizes.keys() - sizes.keys())
        self._sizes = sizes
