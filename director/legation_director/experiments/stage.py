"""The ask that is under way, and where each site stands. No I/O and no clock."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from legation_director.experiments.exchange import READY, Answer, Ask, Tally
from legation_director.experiments.transfers import Upload
from legation_director.registry import Members


class SiteStatus(NamedTuple):
    """What a connected site last said of itself."""

    kind: Literal["awaiting", "stalled", "busy", "ready"]
    text: str = ""


@dataclass
class Stage:
    ask: Ask
    tally: Tally
    answers: dict[str, Answer] = field(default_factory=dict)
    uploads: dict[str, Upload] = field(default_factory=dict)
    """The weights of each site's latest answer, which may have been cut."""
    drops: Counter[str] = field(default_factory=Counter)
    """How often each site's connection was lost while it was at work on this ask."""

    @property
    def is_task(self) -> bool:
        return self.ask.operation != READY

    def absences(self, statuses: dict[str, SiteStatus], members: Members) -> dict[str, str]:
        """The sites that it lacks and that are not at work on it, each with the reason."""
        found = {}
        for site in self.tally.missing():
            kind, text = statuses.get(site, SiteStatus("busy"))
            if not members.is_online(site):
                found[site] = members.trouble(site) or "offline"
            elif kind == "awaiting":
                found[site] = f"approval of {text}"
            elif kind == "stalled":
                found[site] = text
        return found

    def awaits_approval(self, statuses: dict[str, SiteStatus], members: Members) -> bool:
        awaiting = (site for site, status in statuses.items() if status.kind == "awaiting")
        return any(self.tally.awaits(site) and members.is_online(site) for site in awaiting)

    def waiting_for(self, statuses: dict[str, SiteStatus], members: Members) -> dict[str, str]:
        """The absences, and the sites that are at work but held up."""
        found = self.absences(statuses, members)
        for site in self.tally.missing():
            if site not in found and (trouble := members.trouble(site)):
                found[site] = trouble
            if (drops := self.drops[site]) > 1:
                found[site] = f"{found.get(site, 'at work')}, after losing its connection {drops} times in this round"
        return found

    def progress(self, statuses: dict[str, SiteStatus], members: Members) -> dict[str, str]:
        """For each site that was asked, how far it has got."""
        found = self.absences(statuses, members)
        for site in self.tally.sites:
            if site in self.tally.failed:
                found[site] = "failed"
            elif site in self.tally.answered:
                found[site] = "done" if self.is_task else "ready"
            elif site not in found:
                said = statuses.get(site, SiteStatus("busy"))
                found[site] = said.text or (self.ask.operation if said.kind == "ready" else "starting")
        return found
