"""A value that a jail may use and never read."""
from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any


class Secret:
    """The jail's variable `name` holds a placeholder, which the proxy replaces by `value` in the
    headers of requests to `hosts`. Those add to what the policy or the session has for that name.
    """

    __slots__ = ("name", "hosts", "_value")

    def __init__(self, name: str, value: str, hosts: Sequence[str] = ()) -> None:
        if not isinstance(name, str) or not isinstance(value, str):
            raise TypeError("a secret's name and value must be strings")
        if isinstance(hosts, (str, bytes)):
            raise TypeError("a secret's hosts must be a list, not one string")
        # JSON cannot carry these, and its parser's complaint would quote the text around them.
        if re.search("[\0\ud800-\udfff]", value):
            raise ValueError("a secret's value must be UTF-8, without control characters")
        self.name, self.hosts, self._value = name, list(hosts), value

    def __repr__(self) -> str:
        return f"Secret({self.name!r}, <hidden>, {self.hosts!r})"


class Sealed(bytes):
    """A request with secrets in it, which a traceback that shows variables must not print."""

    def __repr__(self) -> str:
        return f"<a request of {len(self)} bytes, with secrets>"

    __str__ = __repr__


def secret_list(secrets: Sequence[Secret | Mapping[str, Any]] | None) -> list[Secret] | None:
    if secrets is None:
        return None
    if isinstance(secrets, (str, bytes, Mapping, Secret)) or not all(
            isinstance(item, (Secret, Mapping)) for item in secrets):
        raise TypeError("secrets must be a list of Secret(name, value, hosts)")
    return [item if isinstance(item, Secret) else Secret(**item) for item in secrets]


def reveal(item: object) -> dict[str, object]:
    """For a JSON encoder, as `default`."""
    if not isinstance(item, Secret):
        raise TypeError(f"Object of type {type(item).__name__} is not JSON serializable")
    return {"name": item.name, "value": item._value} | ({"hosts": item.hosts} if item.hosts else {})
