"""Writes the results into docs/performance.md."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

import psutil
from harness import Growth

PAGE = Path(__file__).parents[1] / "docs/performance.md"


def figure(value):
    return f"{float(f'{value:.3g}'):,.10g}"


def row(result):
    if isinstance(result, Growth):
        growth = result.tenfold / result.usual
        return f"| {result.case} | {figure(result.usual)} ms | {figure(result.tenfold)} ms | {growth:.1f}× |"
    peer = f"{result.peer}: {figure(result.theirs)}" if result.peer else ""
    ratio = f"{result.ratio:.2f}×" if result.peer else ""
    if result.tuned:
        peer += f"; tuned {figure(result.tuned)}"
        ratio += f"; {result.ours / result.tuned:.2f}×"
    target = f"≥ {result.at_least}×" if result.at_least else f"≤ {figure(result.at_most)}" if result.at_most else ""
    target += "" if result.met else " **missed**"
    return f"| {result.case} | {figure(result.ours)} {result.unit} | {peer} | {ratio} | {target} |"


def machine():
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    packages = ", ".join(f"{name} {version(name)}" for name in ("grpcio", "numpy", "flwr", "torch", "opacus"))
    return (
        f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}, "
        f"Python {platform.python_version()}; {packages}."
    )


def chart():
    """Draws the tables' rates beside other software. Of a peer's two settings, the faster counts."""
    from matplotlib.figure import Figure

    peers = "tf\\.data|Flower|DALI|(?:local )?DataLoader"
    found = re.findall(rf"^\| (.*) \| .*/s \| ((?:{peers}).*): .* \| (.*)× \|.*\|$", PAGE.read_text(), re.M)
    bars = [(min(map(float, ratios.split("×; "))), f"{case.replace('`', '')} / {peer}") for case, peer, ratios in found]
    ratios, names = zip(*sorted(bars), strict=True)
    drawing = Figure(figsize=(10, 0.2 * len(names) + 1), layout="tight")
    panel = drawing.subplots()
    panel.barh(names, [r - 1 for r in ratios], left=1, color=["#2b6cb0" if r >= 1 else "#c53030" for r in ratios])
    panel.set(xscale="log", xlabel="Legation's rate over the peer's", ylim=(-1, len(names)))
    panel.xaxis.set_major_formatter("{x:g}×")
    panel.tick_params(axis="y", labelsize=7)
    panel.grid(axis="x", alpha=0.3)
    drawing.savefig(PAGE.with_suffix(".png"), dpi=100)


def publish(title, rows):
    """Replaces the rows of the table under that heading, and the line about the machine."""
    table = rf"(### {title}\n.*?\n\|---[-|]*\n)(?:\|[^\n]*\n)*"
    text, count = re.subn(table, lambda found: found[1] + "\n".join(rows) + "\n", PAGE.read_text(), count=1, flags=re.S)
    assert count, f'{PAGE} has no table under "{title}"'
    PAGE.write_text(re.sub(r"^\d+ cores of .*", machine(), text, flags=re.M))
    chart()
