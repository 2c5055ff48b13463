"""The answers to questions, as pandas objects in which a hidden cell is NaN and shows as "hidden"."""

import html
import math
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from legation_shared.extras import needing

_SHOWN: dict[str, Any] = {"na_rep": "hidden", "float_format": "{:.6g}".format}


class Frame(pd.DataFrame):  # type: ignore[misc]
    """A table of results. `attrs["note"]` is shown below it."""

    def __repr__(self) -> str:
        return str(self.to_string(**_SHOWN)) + "".join(f"\n{note}" for note in self._notes())

    def _repr_html_(self) -> str:
        # The classes keep Jupyter from typesetting what stands between dollar signs.
        table = self.to_html(classes="tex2jax_ignore mathjax_ignore", **_SHOWN)
        return str(table) + "".join(f"<p>{html.escape(note)}</p>" for note in self._notes())

    def _notes(self) -> list[str]:
        return [self.attrs["note"]] if "note" in self.attrs else []


class Column(pd.Series):  # type: ignore[misc]
    def __repr__(self) -> str:
        return repr(self._as_frame())

    def _repr_html_(self) -> str:
        return self._as_frame()._repr_html_()

    def _as_frame(self) -> Frame:
        frame = Frame(self)
        frame.attrs = self.attrs
        return frame


def sites_note(sites: list[str]) -> str:
    return f"Over {len(sites)} site(s): {', '.join(sites)}."


def rows_note(rows: int, dropped: int) -> str:
    return f"{rows:,} rows; {dropped:,} dropped for missing values."


def _critical(alpha: float) -> float:
    return NormalDist().inv_cdf(1 - alpha / 2)


class Fit:
    """A regression, with its attributes named as statsmodels names them. Tests and intervals are Wald's.

    Attributes:
        params, bse, tvalues, pvalues: By regressor.
        nobs: The rows that it used.
        dropped: The rows of the cohort that lacked a value.
        events: For Cox, how many there were.
    """

    def __init__(self, names: list[str], found: dict[str, Any], ratio: str | None, sites: list[str]) -> None:
        """`ratio` is what the exponential of a coefficient is called, if it means anything."""
        self._ratio, self._sites = ratio, sites
        self._covariances = pd.DataFrame(found["covariances"].copy(), names, names)
        self.params = pd.Series(found["params"].copy(), names)
        self.bse = pd.Series(np.sqrt(np.diag(found["covariances"])), names)
        self.tvalues = self.params / self.bse
        self.pvalues = self.tvalues.map(lambda z: math.erfc(abs(z) / math.sqrt(2)))
        self.nobs, self.dropped = map(int, found["rows"])
        self.events = int(found["events"]) if "events" in found else None

    def cov_params(self) -> Any:
        return self._covariances

    def conf_int(self, alpha: float = 0.05) -> Any:
        margin = _critical(alpha) * self.bse
        return pd.DataFrame({0: self.params - margin, 1: self.params + margin})

    def summary(self, alpha: float = 0.05) -> Frame:
        bounds = self.conf_int(alpha)
        low, high = f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"
        columns = {"coef": self.params, "std err": self.bse, "z": self.tvalues, "P>|z|": self.pvalues}
        table = Frame(columns | {low: bounds[0], high: bounds[1]})
        if self._ratio:
            with np.errstate(over="ignore"):
                table[self._ratio] = np.exp(self.params)
        events = "" if self.events is None else f" {self.events:,} events; stratified by site."
        table.attrs["note"] = f"{rows_note(self.nobs, self.dropped)}{events} {sites_note(self._sites)}"
        return table

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


class Survival(Frame):
    """Kaplan-Meier curves, by time or by group and time. The intervals are 95%, from Greenwood's formula on log-log.

    Attributes:
        statistic, pvalue: Of the log-rank test, stratified by site. NaN if there is none.
        nobs, dropped: The rows that it used, and those that lacked a value.
    """

    _metadata = ["statistic", "pvalue", "nobs", "dropped"]  # noqa: RUF012 (pandas wants a list)

    @staticmethod
    def of(found: dict[str, Any], index: Any) -> "Survival":
        at_risk, events, survival, greenwood = (
            found[name].ravel()[: len(index)] for name in ("at_risk", "events", "survival", "greenwood")
        )
        with np.errstate(all="ignore"):
            power = np.exp(_critical(0.05) * np.sqrt(greenwood) / -np.log(survival))
            lower, upper = (np.where(survival == 0, 0, survival**own) for own in (power, 1 / power))
        curves = Survival(
            {"at_risk": at_risk, "events": events, "survival": survival, "lower": lower, "upper": upper}, index
        )
        statistic, degrees = found["log_rank"]
        curves.statistic = float(statistic)
        curves.pvalue = math.nan if math.isnan(statistic) else _chi_squared_tail(statistic, int(degrees))
        curves.nobs, curves.dropped = map(int, found["rows"])
        note = rows_note(curves.nobs, curves.dropped)
        if not math.isnan(statistic):
            note += f" Log-rank test, stratified by site: chi-squared {statistic:.4g}, p = {curves.pvalue:.3g}."
        elif index.nlevels > 1:
            note += " No log-rank test: a group has too few events, or no site has two groups."
        if np.isnan(survival).any():
            note += " A time is hidden if a group has too few events, or is too near an earlier answer."
        curves.attrs["note"] = note
        return curves

    def plot(self, ax: Any = None) -> Any:
        """Draws the curves with their intervals, and returns the axes."""
        with needing("plot"):
            from matplotlib import pyplot
        ax = ax or pyplot.subplots(layout="tight")[1]
        groups = self.groupby(level=0, sort=False) if self.index.nlevels > 1 else [(None, self)]
        for group, curve in groups:
            shown = curve.dropna()
            times = [0, *shown.index.get_level_values(-1)]
            # A line, since the curve is known only at the grid's times.
            [line] = ax.plot(times, [1, *shown["survival"]], marker=".", label=str(group).replace("$", r"\$"))
            ax.fill_between(times, [1, *shown["lower"]], [1, *shown["upper"]], color=line.get_color(), alpha=0.15)
        ax.set_xlabel(self.index.names[-1], parse_math=False)
        ax.set(ylabel="survival", ylim=(0, 1.02))
        if self.index.nlevels > 1:
            ax.legend(title=self.index.names[0].replace("$", r"\$"))
        return ax


def _chi_squared_tail(statistic: float, degrees: int) -> float:
    """The chance of a larger statistic, by the closed form for whole degrees of freedom."""
    half = statistic / 2
    if half <= 0:
        return 1.0
    powers = (degrees / 2 - 1 - step for step in range(degrees // 2))
    terms = sum(math.exp(power * math.log(half) - half - math.lgamma(power + 1)) for power in powers)
    return terms + (math.erfc(math.sqrt(half)) if degrees % 2 else 0)
