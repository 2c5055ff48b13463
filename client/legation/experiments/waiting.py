"""Follows an experiment, with a progress bar."""

import math
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Mapping

from tqdm import tqdm

from legation_protos.v1 import experiments_pb2 as pb
from legation_shared.errors import ExperimentFailed, Timeout, Unavailable
from legation_shared.text import printable

_REFRESH_SECONDS = 0.25
_SITES_SHOWN = 6
_METRICS_SHOWN = 6


def follow(
    name: str,
    ask: Callable[[float], pb.Experiment],
    is_over: Callable[[pb.Experiment], bool],
    rounds: int,
    timeout: float | None,
    first_round: int = 0,
    shown: bool = True,
) -> pb.Experiment:
    """Asks until it is over, through any restart of the director. `ask` takes the seconds that it may wait."""
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    delay = 2 if rounds <= 1 else 0  # a single round that ends soon, as in fed.run, shows nothing
    last_drawn = None
    with tqdm(total=rounds, desc=name, unit="round", disable=not shown, delay=delay, miniters=0, smoothing=0) as bar:
        while True:
            found = None
            try:
                found = ask(max(0, min(_REFRESH_SECONDS, deadline - time.monotonic())))
            except Unavailable:
                latest = "waiting for the director"
                time.sleep(_REFRESH_SECONDS)
            else:
                latest = " | ".join(filter(None, [news(found), _site_progress(found)]))
            rounds_done = found.round - first_round - bar.n if found else 0
            if rounds_done or latest != last_drawn or sys.stderr.isatty():  # a log gets only what is new
                bar.set_postfix_str(latest, refresh=False)
                last_drawn = latest if bar.update(rounds_done) else None
            if found and is_over(found):
                return found
            if time.monotonic() >= deadline:
                raise Timeout(f'Experiment "{name}" has not ended after {timeout:g} seconds: {latest}.')


def failure_of(found: pb.Experiment) -> ExperimentFailed:
    how = f"failed. {found.error}" if found.error else "was cancelled."
    return ExperimentFailed(printable(f'Experiment "{found.name}" {how}', keep="\n"))


def news(found: pb.Experiment) -> str:
    """What holds it up or, if nothing does, its latest metrics."""
    if found.waiting_for:
        return printable(f"waiting for {_reasons(found.waiting_for)}")
    metrics = [f"{name} {value:.4g}" for name, value in sorted(found.metrics.items())[:_METRICS_SHOWN]]
    return printable(", ".join(metrics) or found.status)


def _reasons(waiting_for: Mapping[str, str]) -> str:
    """Names each reason once, after the sites that it holds for."""
    sites = defaultdict(list)
    for site, reason in sorted(waiting_for.items()):
        sites[reason].append(site)
    return "; ".join(f"{', '.join(names)} ({reason})" for reason, names in sites.items())


def _site_progress(found: pb.Experiment) -> str:
    """How far each site has got. Of many sites, those that are done are only counted."""
    sites = {site: text for site, text in sorted(found.progress.items()) if site not in found.waiting_for}
    if len(sites) <= _SITES_SHOWN:
        return printable("; ".join(f"{site}: {text}" for site, text in sites.items()))
    busy = [f"{site}: {text}" for site, text in sites.items() if text not in ("done", "ready")]
    return printable("; ".join([f"{len(sites) - len(busy)} of {len(sites)} sites done", *busy[:_SITES_SHOWN]]))
