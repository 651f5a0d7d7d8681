"""client/python for the tests, and a way to run one test with both of its clients."""

import asyncio
import contextlib
import inspect
import os
import re
import subprocess
import sys

import harness

PACKAGE = harness.SOURCE / "client/python"
sys.path.insert(0, str(PACKAGE))

import tooljail  # noqa: E402

KINDS = ["blocking", "asyncio"]


def documented(page, language):
    """The examples of a page of the manual, as one program."""
    text = (harness.SOURCE / "docs" / page).read_text()
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S))


def python(supervisor, *args, cwd=None, timeout=harness.TIMEOUT):
    """What a Python program prints that finds the package and this supervisor."""
    env = {**os.environ, "PYTHONPATH": str(PACKAGE), "TOOLJAIL_SOCKET": str(supervisor.socket)}
    return subprocess.run([sys.executable, "-Werror", *args], env=env, text=True, check=True,
                          stdout=subprocess.PIPE, timeout=timeout, cwd=cwd).stdout


def node(socket, script, *args):
    """What a module prints that has a `client` of that socket, and `args`."""
    head = (f'import {{ Client }} from "{harness.SOURCE}/client/node/src/index.js";'
            "const [socket, ...args] = process.argv.slice(1);"
            f"const client = new Client({{ socket, connectTimeout: {harness.TIMEOUT * 1000} }});")
    return subprocess.run(["node", "--input-type=module", "--eval", head + script, socket, *args],
                          text=True, check=True, stdout=subprocess.PIPE,
                          timeout=harness.TIMEOUT).stdout


class Awaited:
    """Makes an object of the asyncio client, and all that comes of it, look blocking."""

    def __init__(self, loop, target):
        self._loop, self._target = loop, target

    def _wrap(self, value):
        if inspect.isawaitable(value):
            value = self._loop.run_until_complete(value)
        if callable(value) or hasattr(value, "__aenter__") or hasattr(value, "__aiter__") or (
                type(value).__name__.startswith("Async")):
            return Awaited(self._loop, value)
        return value

    def __getattr__(self, name):
        return self._wrap(getattr(self._target, name))

    def __call__(self, *args, **options):
        return self._wrap(self._target(*args, **options))

    def __enter__(self):
        return self._wrap(self._target.__aenter__())

    def __exit__(self, *exception):
        return self._wrap(self._target.__aexit__(*exception))

    def __iter__(self):
        return self

    def __next__(self):
        try:
            return self._wrap(anext(self._target))
        except StopAsyncIteration:
            raise StopIteration from None


@contextlib.contextmanager
def client_of(kind, socket):
    """A client of one of KINDS, with the blocking one's interface."""
    timeout = harness.TIMEOUT
    with contextlib.closing(asyncio.new_event_loop()) as loop, (
            tooljail.Client(socket, connect_timeout=timeout) if kind == "blocking"
            else Awaited(loop, tooljail.AsyncClient(socket, connect_timeout=timeout))) as client:
        yield client
