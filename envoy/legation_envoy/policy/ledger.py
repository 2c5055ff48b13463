"""What private training has spent of a site's privacy, for all users and all time.

An experiment is charged in full before its first step. Charges add up. They count against the collection that they were
made in, and against any that serves one of the same datasets.
"""

import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from legation_envoy.config import Privacy
from legation_shared.audit import Audit
from legation_shared.errors import AccessDenied, Damaged
from legation_shared.files import read_record, write_record

_BEGUN = "ledger begun"


@dataclass(frozen=True)
class Charge:
    """Its fields are a stored format."""

    experiment: str
    """The id."""
    job: str
    """The digest of the job that has been paid for."""
    collection: str
    fingerprints: list[str]
    epsilon: float
    delta: float
    released: int = 0
    """The last step whose answer may have left."""

    def counts_against(self, collection: str, fingerprints: Collection[str]) -> bool:
        return self.collection == collection or any(own in fingerprints for own in self.fingerprints)


class Left(NamedTuple):
    epsilon: Decimal
    delta: Decimal


class Ledger:
    """Thread-safe. Only the running envoy writes it."""

    def __init__(self, folder: Path) -> None:
        self._path, self._audit, self._lock = folder / "ledger.json", Audit(folder), threading.RLock()
        self._held: dict[object, Charge] = {}
        self.charges: dict[str, Charge] = {}
        """It is replaced, never changed."""
        if self._path.exists():
            self.charges = {entry["experiment"]: Charge(**entry) for entry in read_record(self._path)["charges"]}
        elif any(entry["event"] == _BEGUN for entry in self._audit.entries()):
            raise Damaged(
                f"{self._path} is missing, so the site cannot tell what has been spent. Restore it from a backup."
            )
        else:
            self._write({})
            self._audit.record(_BEGUN)

    def left(self, budget: Privacy, collection: str, fingerprints: Collection[str]) -> Left | None:
        """What a collection may still spend, or None if there is no budget."""
        return _left(budget, self.against(collection, fingerprints))

    def against(self, collection: str, fingerprints: Collection[str]) -> list[Charge]:
        """The charges that count against a collection, oldest first."""
        return [charge for charge in self.charges.values() if charge.counts_against(collection, fingerprints)]

    def check(self, charge: Charge, budget: Privacy) -> None:
        """Refuses what would pass the budget, beside what has been charged and what is about to be."""
        charges = self.charges
        if paid := charges.get(charge.experiment):
            if paid.job != charge.job:
                raise AccessDenied("This experiment's id has been charged for another job.")
            return
        others = {held.experiment: held for held in self._held.copy().values()} | charges
        others.pop(charge.experiment, None)
        left = _left(budget, [c for c in others.values() if c.counts_against(charge.collection, charge.fingerprints)])
        if left and (_exact(charge.epsilon) > left.epsilon or _exact(charge.delta) > left.delta):
            remedy = "Ask for less." if left.epsilon and left.delta else "Only its operator can raise it."
            raise AccessDenied(
                f"It asks for epsilon {charge.epsilon:g} and delta {charge.delta:g}, but the site's privacy budget has "
                f"epsilon {float(left.epsilon):g} and delta {float(left.delta):g} left. {remedy}"
            )

    @contextmanager
    def holding(self, charge: Charge, budget: Privacy) -> Iterator[None]:
        """Keeps room for a charge while the sites get ready, so that none pays for what another then refuses."""
        self.check(charge, budget)
        self._held[token := object()] = charge
        try:
            yield
        finally:
            del self._held[token]

    def pay(self, charge: Charge, budget: Privacy, **about: str) -> None:
        """Records a charge durably, once for each experiment. `about` is for the audit log."""
        with self._lock:
            self.check(charge, budget)
            if charge.experiment not in self.charges:
                self._audit.record("charged", **about, epsilon=charge.epsilon, delta=charge.delta)
                self._write(self.charges | {charge.experiment: charge})

    @contextmanager
    def releasing(self, experiment: str, step: int) -> Iterator[bool]:
        """Yields whether that step is new. If so, it is on record as released afterwards."""
        with self._lock:
            charge = self.charges[experiment]
            yield step > charge.released
            if step > charge.released:
                self._write(self.charges | {experiment: replace(charge, released=step)})

    def _write(self, charges: dict[str, Charge]) -> None:
        write_record(self._path, {"charges": [asdict(charge) for charge in charges.values()]})
        self.charges = charges


def _exact(number: float) -> Decimal:
    """As it was written, so that three times 0.1 fits in 0.3."""
    return Decimal(repr(number))


def _left(budget: Privacy, charges: list[Charge]) -> Left | None:
    if budget.epsilon is None or budget.delta is None:
        return None
    epsilon = _exact(budget.epsilon) - sum(_exact(charge.epsilon) for charge in charges)
    delta = _exact(budget.delta) - sum(_exact(charge.delta) for charge in charges)
    return Left(max(epsilon, Decimal(0)), max(delta, Decimal(0)))
