"""Runs benchmark suites, all by default, and prints their results: `python benchmarks/run.py [SUITE ...]`."""

import importlib
import sys

SUITES = ("streaming", "experiments", "order", "readers")

if __name__ == "__main__":
    for suite in sys.argv[1:] or SUITES:
        for result in importlib.import_module(suite).run():
            peer = f"{result.peer} {result.theirs:,.1f}, {result.ratio:.2f}×" if result.peer else ""
            print(
                f"{result.case}: {result.ours:,.1f} {result.unit}  {peer}  {'' if result.met else 'MISSED'}", flush=True
            )
