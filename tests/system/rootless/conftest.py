import pytest

from laptop import Laptop


@pytest.fixture
def laptop(scratch, workspace):
    made = Laptop(scratch, workspace)
    yield made
    made.end_supervisors()
