"""`legation envoy init`: writes a site that works as it stands."""

from pathlib import Path

from legation_envoy.setup.detection import detect
from legation_envoy.setup.questions import Questions
from legation_shared.errors import Conflict

_ACCESS = """\
# collection: scans        # a name of its own, if the federation has several kinds of data
workers: 0                 # loader processes, for a costly __getitem__
access:                    # user names, or "*" for every enrolled user
  analyse: []              # may ask for statistics over a table, within privacy.min_count
  stream: []               # may pull raw samples off this site
  run: []                  # may run code here without review
  errors: []               # may read tasks' messages and output
  private: []              # may train with differential privacy, within the budget below
# privacy: {epsilon: 8, delta: 1e-5, secure_sum: 3}  # the budget for all time; answer only in sums over 3 sites
"""

_CONFIG = """\
template: my_shard.MyShard # imported from this folder or the environment
params:                    # the descriptor's arguments
  size: 1000
"""

_DESCRIPTOR = '''\
import numpy as np

from legation import ArrayDataset, ShardDescriptor


class MyShard(ShardDescriptor):
    """Made-up data. Load your own in __init__; relative paths start at this folder."""

    sample_shape = (8,)
    target_shape = ()
    dataset_description = "Starter data"
    dataset_types = ("train", "val")

    def __init__(self, size: int):
        self.x = np.random.default_rng(0).normal(size=(size, 8)).astype("float32")
        self.y = (self.x.sum(axis=1) > 0).astype("int64")

    def get_dataset(self, dataset_type="train"):
        cut = len(self.x) * 4 // 5
        part = slice(cut) if dataset_type == "train" else slice(cut, None)
        return ArrayDataset(self.x[part], self.y[part])
'''


def write_starter(folder: Path, data: str | None, questions: Questions) -> Path:
    """Writes a config, and returns its path. With `data`, a reader serves it; without, a descriptor to edit."""
    config = folder / "shard_config.yaml"
    files = {config: _CONFIG + _ACCESS}
    if not data:
        files[folder / "my_shard.py"] = _DESCRIPTOR
    for path in files:
        if path.exists():
            raise Conflict(f"{path} already exists. Move it away, or choose another folder.")
    if data:
        files[config] = detect(data, questions).text() + _ACCESS
    folder.mkdir(parents=True, exist_ok=True)
    for path, text in files.items():
        path.write_text(text, encoding="utf-8")
    return config
