"""An experiment's metrics as a plot and as TensorBoard runs."""

import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from legation_shared.errors import Conflict, NotFound, choices
from legation_shared.experiments.metrics import ROW_KEYS, as_number
from legation_shared.extras import needing

Series = dict[str, dict[str | None, list[tuple[int, float]]]]


def series_of(rows: list[dict[str, Any]]) -> Series:
    """The points of each metric, by "phase/metric" and then by site."""
    series: Series = defaultdict(lambda: defaultdict(list))
    for row in rows:
        for name in [name for name in row if name not in (*ROW_KEYS, "num_examples")]:
            series[f"{row['phase']}/{name}"][row["site"]].append((row["round"], as_number(row[name])))
    return series


def plot(rows: list[dict[str, Any]], names: Sequence[str]) -> Any:
    with needing("plot"):
        from matplotlib import pyplot
    series = series_of(rows)
    shown = [tag for tag in series if not names or tag.partition("/")[2] in names]
    if not shown:
        raise NotFound(f"There is no such metric to plot. {choices(names and names[0], series)}")
    figure, panels = pyplot.subplots(1, len(shown), figsize=(4.5 * len(shown), 3.2), squeeze=False, layout="tight")
    for tag, panel in zip(shown, panels[0], strict=True):
        for site, points in series[tag].items():
            style = {"alpha": 0.6, "linewidth": 1} if site else {"color": "black", "marker": "."}
            panel.plot(*zip(*points, strict=True), label=site or "all sites", **style)
        panel.set_title(tag, parse_math=False)
        panel.set_xlabel("round")
        panel.locator_params(axis="x", integer=True)
    panels[0][0].legend(fontsize="small")
    if "inline" in pyplot.get_backend():
        pyplot.close(figure)  # or a notebook would show it twice
    return figure


def write_tensorboard(rows: list[dict[str, Any]], folder: Path) -> None:
    """Adds the points that the folder lacks, so that exporting again gives each step once."""
    with needing("tensorboard"):
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.event_file_writer import EventFileWriter
    series = series_of(rows)
    runs = {site: folder / "sites" / site if site else folder for site in {row["site"] for row in rows}}
    new_points = {run: _new_points(series, site, run) for site, run in runs.items()}  # all checked before any write
    for run, points in new_points.items():
        if points:
            writer = EventFileWriter(str(run))
            for tag, step, value in points:
                summary = {"value": [{"tag": tag, "simple_value": value}]}
                writer.add_event(Event(wall_time=time.time(), step=step, summary=summary))
            writer.close()


def _new_points(series: Series, site: str | None, run: Path) -> list[tuple[str, int, float]]:
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
    from tensorboard.compat.proto.summary_pb2 import Summary

    events = (event for path in run.glob("*tfevents*") for event in LegacyEventFileLoader(str(path)).Load())
    written = {(value.tag, event.step): value.simple_value for event in events for value in event.summary.value}
    points = [(tag, step, value) for tag in series for step, value in series[tag].get(site, ())]
    for tag, step, value in points:
        stored = Summary.Value(simple_value=value).simple_value  # as a float32
        if repr(written.get((tag, step), stored)) != repr(stored):
            raise Conflict(f'{run} holds other values of "{tag}", from another run. Export to a folder of its own.')
    return [point for point in points if point[:2] not in written]
