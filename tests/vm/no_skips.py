"""A pytest plugin for the guests. They lack nothing, so a test that skips there has failed."""

import pytest


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.skipped:
        report.outcome = "failed"
        report.longrepr = f"skipped in a guest: {report.longrepr}"
