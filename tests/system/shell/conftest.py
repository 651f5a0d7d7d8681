import contextlib

import pytest

from shell_support import Shell


@pytest.fixture
def shell(supervisor, scratch, workspace):
    with contextlib.closing(Shell(supervisor, scratch, workspace)) as caller:
        yield caller
