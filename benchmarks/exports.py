"""Opening tables beside pandas, and streams of volumes and text beside a DataLoader with two workers."""

import itertools
import json
import os
import shutil
import tempfile
import time
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import psutil
from harness import Result, in_turns, isolated, milliseconds, pid_of, rate
from readers import FOREVER, RANDOM
from served import served

import legation

LOADER = "DataLoader, 2 workers"
LEVELS = {"sex": ["F", "M"], "stage": ["I", "II", "III", "IV"]}


def numbers(rows):
    frame = pd.DataFrame(RANDOM.normal(50, 20, (rows, 19)).round(4)).add_prefix("x")
    return frame.assign(y=RANDOM.integers(2, size=rows)), {}, {"target": "y"}, {}


def hospital(rows):
    """Ids, dates, levels, decimal commas and gaps. pandas is told all that the dictionary tells."""
    frame = pd.DataFrame(RANDOM.normal(50, 20, (rows, 8)).round(2)).add_prefix("x")
    frame = frame.mask(RANDOM.random(frame.shape) < 0.05)
    columns = {name: {"range": [-100, 200]} for name in frame} | {"id": "id", "seen": {"date": "%d.%m.%Y"}}
    frame["id"] = [f"P{number:08}" for number in range(rows)]
    frame["seen"] = RANDOM.choice(pd.date_range("2015", "2025").strftime("%d.%m.%Y"), rows)
    for name, levels in LEVELS.items():
        frame[name], columns[name] = RANDOM.choice(levels, rows), {"levels": levels}
    marks = {"sep": ";", "decimal": ","}
    theirs = marks | {"parse_dates": ["seen"], "date_format": "%d.%m.%Y", "dtype": dict.fromkeys(LEVELS, "category")}
    return frame, marks, {"columns": columns, "decimal": ","}, theirs


def opening(path, params, repeats):
    return milliseconds(lambda: legation.readers.table(path, **params), repeats)


def pandas_opening(path, options, repeats):
    return milliseconds(lambda: pd.read_csv(path, **options), repeats)


def _tables(path):
    for case, make in (("20 columns of numbers", numbers), ("a hospital's 12 columns", hospital)):
        frame, marks, ours, theirs = make(1_000_000)
        for rows in (10_000, 1_000_000):
            frame[:rows].to_csv(path, index=False, **marks)
            repeats = 5 if rows > 10_000 else 15
            took, peer = isolated(opening, path, ours, repeats), isolated(pandas_opening, path, theirs, repeats)
            target = 0.67 if rows > 10_000 else None
            yield Result(f"Opening a CSV, {rows:,} rows of {case}", "ms", took, "pandas.read_csv", peer, target)
        body = path.read_bytes().partition(b"\n")[2]
        with open(path, "ab") as file:
            file.writelines([body] * 9)
        large, large_peer = isolated(opening, path, ours, 1), isolated(pandas_opening, path, theirs, 1)
        name = f"Opening a CSV, 10,000,000 rows of {case}"
        yield Result(name, "ms", large, "pandas.read_csv", large_peer, at_most=15 * peer)


class Scans:
    def __init__(self, folder):
        self.files = sorted(folder.iterdir())

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        image = nibabel.as_closest_canonical(nibabel.load(self.files[index]))
        return np.ascontiguousarray(image.dataobj, "float32")


class Notes:
    """With an index of its lines, as the reader has."""

    def __init__(self, path):
        with open(path, "rb") as file:
            self.starts = np.cumsum([0, *map(len, file)])
        self.file = os.open(path, os.O_RDONLY)

    def __len__(self):
        return len(self.starts) - 1

    def __getitem__(self, index):
        start, end = self.starts[index : index + 2].tolist()
        return json.loads(os.pread(self.file, end - start, start))


def loader(kind, path, batch):
    from torch.utils.data import DataLoader

    options = {"shuffle": True, "num_workers": 2, "persistent_workers": True, "multiprocessing_context": "fork"}
    batches = DataLoader(kind(path), batch, drop_last=True, **options)
    return rate(itertools.chain.from_iterable(itertools.repeat(batches)), batch)


def local(function, path, batch):
    return rate(iter(getattr(legation.readers, function)(path).batches(batch, True, **FOREVER)), batch)


def in_a_task(reader, path, batch):
    """The site has two loaders, as the DataLoader has two workers."""

    def count(site, batch):
        samples, start = -batch, None
        for _ in site.data.batches(batch, True, epochs=10**6, drop_last=True):
            samples, start = samples + batch, start or time.perf_counter()
            if (seconds := time.perf_counter() - start) > 1.5:
                return samples / seconds

    site = {"template": f"legation.readers.{reader}", "params": {"path": path}, "workers": 2}
    with legation.LocalFederation({"a": site}) as fed:
        return fed.run(count, params={"batch": batch})["a"]


def write_scans(folder, count, shape, suffix):
    """Smooth with noise, so that they pack about as scans do."""
    folder.mkdir()
    smooth = sum(np.ix_(*(np.sin(np.linspace(0, 9, side)) * 300 for side in shape)))
    voxels = (smooth + RANDOM.normal(0, 8, shape)).astype("int16")
    nibabel.save(nibabel.Nifti1Image(voxels, np.diag([-1, -1, 2, 1])), folder / f"0{suffix}")
    for number in range(1, count):
        shutil.copy(folder / f"0{suffix}", folder / f"{number}{suffix}")


def write_notes(path, count, words):
    vocabulary = np.array([RANDOM.bytes(3).hex() for _ in range(5000)])
    texts = (" ".join(RANDOM.choice(vocabulary, RANDOM.integers(words // 2, words * 3 // 2))) for _ in range(10_000))
    lines = [json.dumps({"id": at, "text": text, "label": at % 2}) + "\n" for at, text in enumerate(texts)]
    with open(path, "w") as file:
        file.writelines(["".join(lines)] * (count // 10_000))


def _streams(folder):
    for count, shape, suffix, batch in ((400, (48, 48, 48), ".nii", 8), (24, (240, 240, 155), ".nii.gz", 2)):
        write_scans(path := folder / f"scans{count}", count, shape, suffix)
        yield f"{'×'.join(map(str, shape))} {suffix}", "Volumes", Scans, path, batch
    for count, words in ((500_000, 20), (50_000, 600)):
        write_notes(path := folder / f"notes{count}.jsonl", count, words)
        yield f"JSON Lines of {words} words", "Text", Notes, path, 64


def memory_while_opening_and_streaming(path):
    """The peak resident megabytes of the envoy and its loader together, from their start."""
    site = {"template": "legation.readers.Text", "params": {"path": path}}
    with legation.LocalFederation({"a": site}, timeout=900) as fed:
        envoy = psutil.Process(pid_of(fed, "a"))
        rate(iter(fed.dataset().batches(64, True, **FOREVER)), 64)
        statuses = [Path(f"/proc/{process.pid}/status").read_text() for process in (envoy, *envoy.children())]
    return sum(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses) / 1000


def run():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["LEGATION_HOME"] = str(folder / "home")
        yield from _tables(folder / "table.csv")
        for case, reader, peer, path, batch in _streams(folder):
            calls = (local, reader.lower(), path, batch), (served, reader, {"path": path}, batch)
            here, (through, _), task, theirs = in_turns(
                *calls, (in_a_task, reader, path, batch), (loader, peer, path, batch)
            )
            yield Result(f"{case}, in a task", "samples/s", task, LOADER, theirs, at_least=1)
            yield Result(case, "samples/s", here, LOADER, theirs, at_least=1)
            yield Result(f"{case}, to a notebook", "samples/s", through, f"local {LOADER}", theirs)
        write_notes(path := folder / "large.jsonl", 7_000_000, 100)
        case = f"{path.stat().st_size / 1e9:.1f} GB of JSON Lines, peak memory of the envoy and its loader"
        yield Result(case, "MB", isolated(memory_while_opening_and_streaming, path), at_most=300)
