"""A page that is wrong, or that has a block which nothing runs, fails its test."""

import types

import pytest

from machine import Shell
from reader import Reader, Unrun

PAGE = """
Save this as `name`:

```json
"you"
```

```sh
greeting='Hello,
there'
```

```console
$ echo "$greeting" \\
      42; false
Hello,
... 7
$ echo $?; cat name
1
"you"
```

```python
print(1 + 1)
```

```text
2
```

```sh
reboot-the-host
```
"""


@pytest.fixture
def follow(scratch):
    shell = Shell([], None)
    shell.output(f"cd {scratch}")
    reader = Reader(types.SimpleNamespace(you=shell), varying=[r"(?<= )\d+$"],
                    unrun=[Unrun("reboot-the-host\n", "It stands for what cannot be run.")])
    yield reader.follow_text
    shell.close()


def test_a_true_page_passes(follow, scratch):
    follow(PAGE)
    assert (scratch / "name").read_text() == '"you"\n'


@pytest.mark.parametrize("old, new, complaint", [
    ("Hello,\n...", "Goodbye,\n...", "- Goodbye"),
    ('1\n"you"\n', "1\n", r'\+ "you"'),
    ("... 7", "... seven", "- ... seven"),
    ("```text\n2", "```text\n3", "- 3"),
    ("```text\n2\n```", "", "no output is shown"),
    ("greeting=", "false && greeting=", r"\$ false"),
    ("$ echo $?", "$ false\n$ echo $?", r"\$ false"),
    ("Save this as `name`:", "For example:", "nothing runs this block"),
    ("```python", "~~~ruby\nputs 1\n~~~\n\n```python", "nothing runs this block"),
    ("```python", "    tooljail run\n\n```python", "no fence"),
    ("reboot-the-host", "reboot-the-host --now", "not found"),
    ("```sh\nreboot-the-host\n```", "", "the page lacks"),
])
def test_a_wrong_page_fails(follow, old, new, complaint):
    assert PAGE.count(old) == 1
    with pytest.raises(AssertionError, match=complaint):
        follow(PAGE.replace(old, new))
