"""Questions to the receipt log, and their replies, which come in pages."""
from __future__ import annotations

import warnings
from datetime import date, datetime, time, timezone
from typing import Mapping, Sequence

from ._receipt import Receipt, UsageReport, parse_receipt, parse_tenant_usage
from ._request import Parameters

When = datetime | date | str


def _time(name: str, when: When | None) -> str | None:
    """A day begins at midnight in UTC. A string is RFC 3339, which the supervisor checks."""
    if when is None or isinstance(when, str):
        return when
    if not isinstance(when, date):
        raise TypeError(f"{name} must be a datetime, a date or an RFC 3339 string")
    moment = when if isinstance(when, datetime) else datetime.combine(when, time(), timezone.utc)
    if moment.utcoffset() is None:
        raise ValueError(f"{name} needs a time zone, such as datetime.timezone.utc")
    return moment.astimezone(timezone.utc).isoformat()


def _selection(since: When | None, until: When | None, labels: Mapping[str, str] | None,
               **more: object) -> Parameters:
    given: Parameters = {"since": _time("since", since), "until": _time("until", until),
                         "labels": dict(labels) if labels else None, **more}
    return {name: value for name, value in given.items() if value is not None}


def receipts_parameters(*, since: When | None = None, until: When | None = None,
                        tenant: str | None = None, id: str | None = None,
                        outcome: str | None = None,
                        labels: Mapping[str, str] | None = None) -> Parameters:
    return _selection(since, until, labels, tenant=tenant, id=id, outcome=outcome)


def usage_parameters(*, since: When | None = None, until: When | None = None,
                     tenant: str | None = None, outcome: str | None = None,
                     labels: Mapping[str, str] | None = None,
                     group_by: Sequence[str] = ()) -> Parameters:
    keys = [group_by] if isinstance(group_by, str) else list(group_by)
    return _selection(since, until, labels, tenant=tenant, outcome=outcome, groupBy=keys or None)


def _is_later(kept_since: str, since: str | None) -> bool:
    def parse(text: str) -> datetime:
        return datetime.strptime(text, "%Y-%m-%dT%H:%M:%S" + (".%f%z" if "." in text else "%z"))

    try:
        return since is None or parse(kept_since) > parse(since)
    except ValueError:  # a leap second, or nanoseconds: claim nothing
        return True


def parse_receipts(page: Parameters) -> list[Receipt]:
    if page.get("damagedBytes"):
        warnings.warn(f"skipped {page['damagedBytes']} damaged or missing bytes of the log: "
                      "receipts may be lost", RuntimeWarning, stacklevel=3)
    return [parse_receipt(receipt) for receipt in page["receipts"]]


def parse_usage(pages: list[Parameters], since: str | None) -> UsageReport:
    kept_since = pages[-1].get("keptSince")
    is_cut = kept_since is not None and _is_later(kept_since, since)
    return UsageReport([parse_tenant_usage(row) for page in pages for row in page["tenants"]],
                       not is_cut and not pages[-1].get("damagedBytes"), kept_since)
