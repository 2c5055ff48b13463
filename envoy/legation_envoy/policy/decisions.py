"""One decision of the operator's, and what it covers. No I/O."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta

from legation_envoy.policy.subjects import Subject
from legation_shared.errors import InvalidArgument

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


@dataclass(frozen=True)
class Decision:
    """Its fields are a stored format. Version 1 ends with `any_params`, and so has no bounds."""

    digest: str
    user: str
    experiment: str
    source_digest: str
    approved: bool
    by: str
    reason: str
    """A rejection's, which the researcher is told."""
    any_params: bool
    code: str = ""
    """The job's digest. In version 1 that is `digest`."""
    revocations: int = 0
    purpose: str | None = None
    layout: str | None = None
    rounds: int | None = None
    expires: str | None = None
    """None, in any of these four, means no bound."""
    note: str = ""
    time: str = ""
    is_for_calls: bool = False

    def is_about(self, subject: Subject) -> bool:
        """Whether it was made for this very request or, without bounds, for its job."""
        return self.digest in (subject.digest, *subject.code)

    def is_for_the_code_of(self, subject: Subject) -> bool:
        if self.any_params:
            return self.source_digest == subject.source_digest
        return (self.code or self.digest) in subject.code

    def shortfalls(self, subject: Subject, now: datetime) -> list[str]:
        """Each way in which an approval of the same code falls short of a subject."""
        found = []
        if self.revocations != subject.revocations:
            found.append("the user has been revoked since")
        if self.purpose not in (None, subject.purpose):
            found.append("it was for another purpose")
        if self.layout not in (None, subject.layout):
            found.append("it was for another model")
        if self.rounds is not None and (subject.rounds or 0) > self.rounds:
            found.append(f"it was for {self.rounds:,} round(s)")
        if self.has_expired(now):
            found.append("it has expired")
        return found

    def allows(self, subject: Subject, now: datetime) -> bool:
        return self.approved and self.is_for_the_code_of(subject) and not self.shortfalls(subject, now)

    def verdict(self, now: datetime) -> str:
        if self.has_expired(now):
            return "expired"
        return "approved" if self.approved else "rejected"

    def terms(self) -> str:
        return self.bounds() if self.approved else self.reason

    def bounds(self) -> str:
        """An approval's, in words."""
        count = "any number of" if self.rounds is None else f"up to {self.rounds:,}"
        until = f"until {datetime.fromisoformat(self.expires).astimezone():%F %R %Z}" if self.expires else "no expiry"
        if self.is_for_calls:
            return f"{count} call(s) each time that it is opened, any params, {until}"
        params = "any params" if self.any_params else "these params"
        model = "any model" if self.layout is None else "this model's layout"
        return f"{count} round(s) each time, {params}, {model}, {until}"

    def last_day(self) -> str:
        """On which it holds, here, as `parse_expiry` takes it. Empty without an expiry."""
        if self.expires is None:
            return ""
        return (datetime.fromisoformat(self.expires) - timedelta(seconds=1)).astimezone().date().isoformat()

    def has_expired(self, now: datetime) -> bool:
        return self.expires is not None and now >= datetime.fromisoformat(self.expires)


@dataclass(frozen=True)
class Widening:
    """What an approval covers beyond the request, and for how long."""

    rounds: int | None = None
    any_params: bool = False
    any_model: bool = False
    expires: datetime | None = None


def parse_expiry(text: str, now: datetime) -> datetime:
    """A span from now, a local time, or a day, which then counts to its end."""
    text = text.strip()
    try:
        if span := re.fullmatch(r"(\d+) ?([smhdw])(?:ays?|ours?|eeks?)?", text.lower()):
            moment = now + timedelta(**{_UNITS[span[2]]: int(span[1])})
        elif len(text) <= len("2027-06-30"):
            moment = datetime.combine(date.fromisoformat(text) + timedelta(days=1), time())
        else:
            moment = datetime.fromisoformat(text)
        moment = moment.astimezone(UTC)
    except (ValueError, OverflowError):
        raise InvalidArgument(
            f"The expiry is {text!r:.50}; expected a day as in 2027-06-30, a time as in 2027-06-30T17:00, or a span "
            "as in 12h, 30d or 8w."
        ) from None
    if moment <= now:
        raise InvalidArgument(f"The expiry {text} has passed already. Give a later one.")
    return moment
