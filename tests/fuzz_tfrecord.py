"""Fuzzes the NumPy parser against protobuf's: python tests/fuzz_tfrecord.py SECONDS [SEED]"""

import random
import sys
import time

from records import example, parsers_agree

DTYPES = {"a": "int64", "image/class/label": "int64", "image/class/labem": "float32", "": "string", "é": "string"}


def values(chance, dtype):
    count = chance.choice([0, 1, 1, 1, 2, 5, 140])
    if dtype == "string":
        return [
            chance.randbytes(chance.choice([0, 3, 130, 17000])) for _ in range(min(count, 1) + (chance.random() < 0.02))
        ]
    if dtype == "float32":
        return [chance.gauss(0, 1) for _ in range(count)]
    return [chance.randrange(-(2**63), 2**63) >> chance.randrange(64) for _ in range(count)]


def payload(chance):
    keys = chance.sample(list(DTYPES), chance.randint(1, len(DTYPES)))
    data = bytearray(example({key: (DTYPES[key], values(chance, DTYPES[key])) for key in keys}))
    for _ in range(chance.choice([0, 0, 0, 1, 1, 3])):
        at = chance.randrange(min(len(data), chance.choice([40, 400]))) if data else 0
        other = chance.choice([chance.randbytes(1), b"\x80", b"\xff", b"\x00", b"\x0a", b"\x12", b"\x1a"])
        data[at : at + chance.choice([1, 1, 1, 1, 0, 2])] = other
    return bytes(data)


def trial(seed):
    """Whether the NumPy parser took the case."""
    chance = random.Random(seed)
    return parsers_agree([payload(chance) for _ in range(chance.randint(1, 3))], DTYPES)


if __name__ == "__main__":
    deadline, first, taken = time.monotonic() + float(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0, 0
    seed = first
    while time.monotonic() < deadline:
        try:
            taken += trial(seed)
        except Exception:
            print("seed", seed)
            raise
        seed += 1
    print(f"{seed - first:,} cases, of which the NumPy parser took {taken:,}; no disagreement")
