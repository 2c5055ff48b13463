"""Runs benchmark suites: `python benchmarks/run.py [SUITE ...]`.

With no suite named, it runs them all and rewrites the table and the chart of docs/performance.md.
"""

import importlib
import sys

import report

SUITES = {
    "links": "Over shaped links",
    "streaming": "Streams from an envoy",
    "experiments": "Experiments",
    "studies": "Studies",
    "sandbox": "The sandbox",
    "secure": "Secure sums",
    "private": "Private training",
    "fits": "Statistics",
    "order": "Local streams",
    "readers": "Readers",
    "served": "Readers through an envoy",
    "exports": "Hospital exports",
    "variety": "Other inputs",
    "interfaces": "Other interfaces",
    "consoles": "The console, with 1,000 experiments and a million audit entries",
}

if __name__ == "__main__":
    results = {}
    for suite in sys.argv[1:] or SUITES:
        for result in importlib.import_module(suite).run():
            print(report.row(result), flush=True)
            results.setdefault(SUITES[suite], []).append(result)
    if not sys.argv[1:]:
        report.publish(results)
