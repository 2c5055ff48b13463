"""Runs benchmark suites: `python benchmarks/run.py [SUITE ...]`.

With no suite named, it runs them all. Each rewrites its own table in docs/performance.md, and the chart.
"""

import importlib
import sys

import report

SUITES = {
    "links": "Over shaped links",
    "streaming": "Streams on loopback",
    "loaders": "A plain DataLoader",
    "experiments": "Rounds on loopback",
    "secure": "Secure sums",
    "private": "Private training",
    "sandbox": "The sandbox",
    "fits": "Statistics",
    "exports": "Hospital exports",
    "readers": "Other readers",
    "scaling": "At ten times the size",
}

if __name__ == "__main__":
    for suite in sys.argv[1:] or SUITES:
        rows = []
        for result in importlib.import_module(suite).run():
            rows.append(report.row(result))
            print(rows[-1], flush=True)
        report.publish(SUITES[suite], rows)
