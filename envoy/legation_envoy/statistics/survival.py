"""Cox regression and Kaplan-Meier curves. Each site is a stratum, so no risk set's sums leave it."""

from typing import Any

import numpy as np

from legation_envoy.statistics.analysis import Analysis, requested
from legation_envoy.statistics.breakdowns import Breakdown
from legation_envoy.statistics.grids import NO_AXIS, Axis, Grid
from legation_envoy.statistics.judge import Blocked, Judging, RowSet
from legation_envoy.statistics.meanings import above
from legation_envoy.statistics.models import Model, derivatives
from legation_shared.errors import InvalidArgument


class RiskSets:
    """Rows from the latest time to the earliest, so that each risk set is a run from the start.

    Attributes:
        starts: Where each time's rows start.
        event_rows: Which rows are events.
        event_times: The number of each one's time.
    """

    def __init__(self, times: Any, events: Any) -> None:
        self.order = np.argsort(-times, kind="stable")
        is_first = np.diff(times[self.order], prepend=np.inf) != 0
        self.starts, self.times = np.flatnonzero(is_first), np.cumsum(is_first) - 1
        self.is_event = events[self.order] == 1
        self.event_rows = np.flatnonzero(self.is_event)
        self.event_times = self.times[self.event_rows]

    def at_each_time(self, values: Any) -> Any:
        return np.add.reduceat(values, self.starts, axis=-1)

    def at_risk(self, values: Any) -> Any:
        return np.cumsum(self.at_each_time(values), axis=-1)


def _require_events(analysis: Analysis) -> None:
    event = analysis.subjects[1]
    if not analysis._is_categorical(event):
        raise InvalidArgument(
            f'"{event.name}" holds other numbers than 0 and 1. Give it levels, with the event second.'
        )


class Cox(Model):
    """Cox regression, which treats ties by Efron's method."""

    def _check_outcome(self) -> None:
        _require_events(self)
        self._sets = sets = RiskSets(*map(self._values, self.subjects))
        tied = np.bincount(sets.event_times, minlength=len(sets.starts))
        before = np.arange(len(sets.event_rows)) - (np.cumsum(tied) - tied)[sets.event_times]
        self._gone = before / tied[sets.event_times]  # the share of its ties that each event is taken to follow

    def _order(self) -> Any:
        return self._sets.order

    def _outcome_sum(self) -> float:
        return len(self._sets.event_rows)

    def _derivatives(self, request: Any) -> Any:
        sets, matrix, gone = self._sets, self._matrix, self._gone
        at, count = sets.event_times, len(sets.starts)
        with np.errstate(all="ignore"):
            predictor = requested(request, len(matrix)) @ matrix
            predictor -= predictor.max()
            risks = np.exp(predictor)

            def left_at_events(values: Any) -> Any:
                return sets.at_risk(values)[at] - gone * np.bincount(at, values[sets.event_rows], count)[at]

            totals = left_at_events(risks)
            means = np.array([left_at_events(row * risks) for row in matrix]).reshape(len(matrix), len(at)) / totals
            # Each row's weight is its share of all the risk sets that it is in.
            hazard = np.cumsum(np.bincount(at, 1 / totals, count)[::-1])[::-1]
            weights = risks * (hazard[sets.times] - sets.is_event * np.bincount(at, gone / totals, count)[sets.times])
            information = -means @ means.T
            for block in self._blocks():
                information += (matrix[:, block] * weights[block]) @ matrix[:, block].T
            likelihood = predictor[sets.event_rows].sum() - np.log(totals).sum()
            return derivatives(likelihood, matrix @ (sets.is_event - weights), information)


class KaplanMeier(Analysis):
    """A time is shown only if every group has enough events since the last one shown, and enough rows after it."""

    most_steps = 2

    def _grids(self) -> list[Grid]:
        _require_events(self)
        judge = self.judge
        time, event = self.subjects
        by = self._axis(self.question.by)
        self._times = Axis(time, tuple(map(above, self.question.numbers)))
        self._complete_rows = self._complete([time, event, *filter(None, [by.column])])
        cohort = self._complete_rows.cohort._replace(label=f" with {time.name} {event.name} {self.question.by}")
        self._groups_grid = Grid(judge, self.cohort, NO_AXIS, by, needed=self.subjects)
        self._censored, self._events = (
            Grid(judge, judge.picker.narrowed(cohort, event.name, "in", value), by, self._times) for value in (0, 1)
        )
        self._all = Grid(judge, cohort, by, self._times)
        return [self._complete_rows, self._groups_grid, self._censored, self._events, self._all]

    def _prepare(self) -> Judging[None]:
        self._require_complete(self._complete_rows, self.subjects)
        self._groups = Breakdown(self._groups_grid, self.fewest)
        yield from ()

    def _plan(self, blocked: Blocked) -> list[RowSet]:
        sets = list(self._groups.plan(blocked))
        hidden = self._groups.hidden_margins[1]
        is_filled = (self._events.sizes + self._censored.sizes).any(axis=1)
        self._shown = is_filled & ~hidden
        groups = [self._events.down.only(at) for at in np.flatnonzero(self._shown).tolist()]
        if (hidden & is_filled).any():  # they count as one, since that follows from the curve of all
            groups.append(hidden)
        self._kept = np.zeros(len(self.question.numbers), bool)
        start = 0
        for at in range(len(self._kept)):
            if all(self._has_enough(group, start, at + 1) for group in groups):
                parts = [part for group in groups for part in self._told(group, start, at + 1)]
                if not any((part.label, "") in blocked for part in parts):
                    sets += [part for part in parts if part.size]
                    self._kept[at] = True
                    start = at + 1
        self._has_test = all(self._events.sizes[group].sum() >= self.fewest for group in groups) and not hidden.any()
        return sets

    def _told(self, group: Any, start: int, stop: int) -> list[RowSet]:
        """The sets whose sizes an interval gives: its events and censored, those so far, and who is left."""
        times = self._times
        spans = times.only(*range(start, stop)), times.only(*range(stop))
        left = self._all.part(group, times.only(*range(stop, times.size - 1)))
        return [left, *(grid.part(group, span) for grid in (self._events, self._censored) for span in spans)]

    def _has_enough(self, group: Any, start: int, stop: int) -> bool:
        events, censored = self._events.sizes[group].sum(axis=0), self._censored.sizes[group].sum(axis=0)
        could_be_later = (self._events.possible | self._censored.possible)[group, stop:].any()
        is_enough_left = (events + censored)[stop:].sum() >= self.fewest or not could_be_later
        none_or_many = (censored[start:stop].sum(), events[stop:].sum())
        is_any_small = any(0 < count < self.fewest for count in none_or_many)
        return bool(events[start:stop].sum() >= self.fewest and is_enough_left and not is_any_small)

    def sums(self, step: int, request: Any) -> Any:
        """First what is hidden, and the log-rank test's sums. Then the counts, at the times that all sites show."""
        rows = self._complete_rows.cohort.rows
        times, events = (column.values[rows] for column in self.subjects)
        groups = self._events.down.categories(rows)
        if not step:
            facts = [len(times), np.count_nonzero(self.cohort.rows) - len(times), not self._has_test]
            test = _log_rank(RiskSets(times, events), groups, len(self._shown)) * self._has_test
            return np.concatenate([facts, ~self._kept, self._groups.hidden_margins[1], test.ravel()])
        kept = requested(request, len(self._kept)) > 0
        if (kept & ~self._kept).any():
            raise InvalidArgument("The director's request for sums has a time that is hidden.")
        ends = np.array(self.question.numbers)[kept]
        counts = [_life_table(times[groups == at], events[groups == at], ends) for at in range(len(self._shown))]
        return np.array(counts) * self._shown[:, None, None]


def _life_table(times: Any, events: Any, ends: Any) -> Any:
    """For each interval: the rows at its start, its events, and how much of it the censored missed, in rows."""
    intervals, count = ends.searchsorted(times), len(ends)
    entering = len(times) - np.r_[0, np.cumsum(np.bincount(intervals, minlength=count + 1))][:count]
    deaths = np.bincount(intervals, events, count + 1)[:count]
    # With events, it is what makes the interval's step that of this site's own curve.
    dying = 1 - _survival_within(times, events, ends)
    with np.errstate(all="ignore"):
        unseen = np.where(deaths > 0, entering - deaths / dying, _time_missed(times[events == 0], ends))
    return np.stack([entering, deaths, np.rint(unseen)])  # rounded, so that it does not give their times


def _survival_within(times: Any, events: Any, ends: Any) -> Any:
    """The product-limit estimate of getting through each interval."""
    event_times, tied = np.unique(times[events == 1], return_counts=True)
    at_risk = len(times) - np.sort(times).searchsorted(event_times)
    survival = np.ones(len(ends) + 1)
    np.multiply.at(survival, ends.searchsorted(event_times), 1 - tied / at_risk)
    return survival[:-1]


def _time_missed(censored: Any, ends: Any) -> Any:
    """For each interval, the sum of the shares of it that come after these times."""
    censored = censored[censored <= ends[-1]] if len(ends) else censored[:0]
    intervals, lengths = ends.searchsorted(censored), np.diff(ends, prepend=0)
    shares = (ends[intervals] - censored) / np.where(lengths > 0, lengths, np.inf)[intervals]
    return np.bincount(intervals, np.minimum(shares, 1), len(ends))


def _log_rank(sets: RiskSets, groups: Any, count: int) -> Any:
    """Each group's observed less its expected events, and below that their covariances."""
    deaths = np.bincount(sets.event_times, minlength=len(sets.starts))
    has_events = deaths > 0
    groups = groups[sets.order]
    at_risk = np.array([sets.at_risk((groups == group).astype(float))[has_events] for group in range(count)])
    total, deaths = at_risk.sum(axis=0), deaths[has_events]
    shares = at_risk / total
    spread = deaths * (total - deaths) / np.maximum(total - 1, 1)
    excess = np.bincount(groups[sets.event_rows], minlength=count) - shares @ deaths
    return np.vstack([excess, np.diag(shares @ spread) - (shares * spread) @ shares.T])
