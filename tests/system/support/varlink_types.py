"""Reads the types in the supervisor's .varlink file, and checks values against them."""

import re

from harness import INTERFACE, SOURCE

TEXT = (SOURCE / "proto" / f"{INTERFACE}.varlink").read_text()
PLAIN = {"bool": bool, "int": int, "string": str, "object": dict}


def fields(text):
    return dict(re.findall(r"(\w+): ([^,\s]+)", text))


_code = re.sub(r"#.*", "", TEXT)
TYPES = {name: fields(body)
         for name, body in re.findall(r"^(?:type|error) (\w+) \(([^)]*)\)", _code, re.M)}
METHODS = {name: (fields(takes), fields(gives)) for name, takes, gives
           in re.findall(r"^method (\w+)\(([^)]*)\) -> \(([^)]*)\)", _code, re.M)}


def check(value, kind, where="reply"):
    """`kind` is a type as the file spells it, or a dictionary of fields."""
    if isinstance(kind, dict):
        assert isinstance(value, dict), f"{where} is {value!r}"
        assert set(value) <= set(kind), f"{where} has undeclared fields"
        for name, member in kind.items():
            check(value.get(name), member, f"{where}.{name}")
    elif kind.startswith("?"):
        if value is not None:
            check(value, kind[1:], where)
    elif kind.startswith("["):
        key, _, member = kind[1:].partition("]")
        assert isinstance(value, dict if key else list), f"{where} is {value!r}"
        for item in value.values() if key else value:
            check(item, member, f"{where}[]")
    elif kind in PLAIN:
        assert type(value) is PLAIN[kind], f"{where} is {value!r}, not {kind}"
    else:
        check(value, TYPES[kind], where)
