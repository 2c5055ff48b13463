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
from harness import Result, in_turns, isolated, milliseconds, rate
from readers import RANDOM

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


def pandas_opening_excel(path):
    return milliseconds(lambda: pd.read_excel(path, engine="calamine"), 3)


def _tables(folder):
    path = folder / "table.csv"
    for case, make in (("20 columns of numbers", numbers), ("a hospital's 12 columns", hospital)):
        frame, marks, ours, theirs = make(1_000_000)
        for rows in (100_000, 1_000_000):
            frame[:rows].to_csv(path, index=False, **marks)
            took, peer = isolated(opening, path, ours, 5), isolated(pandas_opening, path, theirs, 5)
            target = 0.67 if rows == 1_000_000 else None
            yield Result(f"Opening a CSV, {rows:,} rows of {case}", "ms", took, "pandas.read_csv", peer, target)
    frame[:30_000].to_excel(path := folder / "table.xlsx", index=False)
    took, peer = isolated(opening, path, ours, 3), isolated(pandas_opening_excel, path)
    yield Result(f"Opening a workbook, 30,000 rows of {case}", "ms", took, "pandas.read_excel", peer)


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


def run():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["LEGATION_HOME"] = str(folder / "home")
        yield from _tables(folder)
        write_scans(scans := folder / "scans", 24, (240, 240, 155), ".nii.gz")
        write_notes(notes := folder / "notes.jsonl", 50_000, 600)
        for case, reader, peer, path, batch in (
            ("240×240×155 .nii.gz", "Volumes", Scans, scans, 2),
            ("JSON Lines of 600 words", "Text", Notes, notes, 64),
        ):
            ours, theirs = in_turns((in_a_task, reader, path, batch), (loader, peer, path, batch))
            yield Result(f"{case}, in a task", "samples/s", ours, LOADER, theirs, at_least=1)
