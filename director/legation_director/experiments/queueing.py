"""Gives the experiments under way their turns at the sites."""

import asyncio
from collections.abc import Mapping

from legation_director.experiments.driver import Driver
from legation_director.experiments.places import Claim, Places

IDLE_SECONDS = 10  # without a call, after which fed.open gives way to an experiment that waits
_POLL_SECONDS = 0.25


class Queue:
    def __init__(self, drivers: Mapping[str, Driver]) -> None:
        self._drivers = drivers
        self._places = Places()
        self._timer: asyncio.TimerHandle | None = None

    def settle(self) -> None:
        """Shares out the places anew, and again at intervals while any experiment is under way.

        Call it when an experiment or a site comes or goes.
        """
        self.stop()
        claims = {key: _claim(driver) for key, driver in self._drivers.items()}
        shares = self._places.share_out(claims)
        for key, full in shares.items():
            rooms = {site: claims[key].places[site, collection] for site, collection in full}
            reasons = {site: f"queued, as its max_experiments is {room}" for site, room in rooms.items()}
            self._drivers[key].set_queued(reasons)
        if shares:
            self._timer = asyncio.get_running_loop().call_later(_POLL_SECONDS, self.settle)

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()


def _claim(driver: Driver) -> Claim:
    members, plan = driver.members, driver.record.plan
    sites = (members.reports.keys() & plan.sites) - driver.unfit.keys() - driver.unapproved
    rooms = {(site, members.collection): members.reports[site].max_experiments for site in sorted(sites)}
    at_hand = sum(map(members.is_online, sites))
    is_idle = driver.awaits_call and asyncio.get_running_loop().time() - driver.idle_since > IDLE_SECONDS
    can_go_on = at_hand >= (plan.min_sites or len(plan.sites)) and not is_idle
    return Claim({place: room for place, room in rooms.items() if room}, can_go_on)
