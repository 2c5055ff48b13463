"""The reader of volumes."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from legation_envoy.readers.base import Records
from legation_envoy.readers.folders import FolderReader, LabelSettings, paired
from legation_envoy.readers.grouping import refuse_shared_ids
from legation_envoy.readers.labels import folded
from legation_shared.errors import ConfigError
from legation_shared.extras import needing

if TYPE_CHECKING:
    from legation_envoy.readers.volumes.geometry import Volume

_DTYPES = ("float32", "float64", "int16")
_PROBLEMS_TOLD = 1000


class FoldersInDoubt(ConfigError):
    """The first folders could stand for classes, or for patients."""


class Volumes(FolderReader):
    """NIfTI files, DICOM series, or a .npy file for each sample. Their sizes may differ.

    A sample is `(volume, mask)` with `masks`, `(volume, label)` with `labels` or class folders, and otherwise a volume.
    Values are rescaled, and the axes run to the patient's right, front and head. A .npy file comes as it is stored.

    Args:
        masks: Shaped like `path`. A volume's mask has its name, or its series' folder's name, and its geometry.
        classes: The class names in label order. `[]` says that the folders are no classes.
        labels: A table with a row for each volume, as in {"path": "labels.csv", "file": "scan", "target": "stage"}.
        dtype: Of the volumes. Values that "int16" would change are refused. Masks are int16.
    """

    def __init__(
        self,
        path: Any,
        masks: Any = None,
        *,
        classes: list[str] | None = None,
        labels: LabelSettings | None = None,
        dtype: Literal["float32", "float64", "int16"] = "float32",
        shard_id: int = 0,
        num_shards: int = 1,
        description: str = "",
    ) -> None:
        with needing("volumes"):
            from legation_envoy.readers.volumes import finding, geometry
        super().__init__(path, masks, labels, shard_id, num_shards, description)
        if dtype not in _DTYPES:
            raise ConfigError(f"dtype is {dtype!r}; expected one of {', '.join(_DTYPES)}.")
        self._dtype = np.dtype(dtype)
        problems: list[str] = []
        self._found = {name: finding.find_volumes(folder, problems) for name, folder in self._paths.items()}
        found_masks = {name: finding.find_volumes(folder, problems) for name, folder in self._masks.items()}
        _refuse(problems)
        self._paired = {name: paired(self._found[name], own) for name, own in found_masks.items()}
        for name, own in self._paired.items():
            for image, mask in zip(self._found[name].values(), own, strict=True):
                if how := geometry.mismatch(image, mask):
                    problems.append(f"{image} and its mask {mask} differ in geometry: {how}. Resample the mask.")
        _refuse(problems)
        self._refuse_shared_files({name: [v.files[0] for v in own.values()] for name, own in self._found.items()})
        self._every = [volume for own in self._found.values() for volume in own.values()]
        if len({volume.patient for volume in self._every}) > 1:  # some exports give all patients one id
            refuse_shared_ids({name: {"PatientID": self._patients(name)} for name in self._found})
        self.sample_shape = _any_size(self._every, self._paths)
        if self._paired:
            self.target_shape = _any_size([mask for own in self._paired.values() for mask in own], self._masks)
        elif classes is None and labels is None:
            self._refuse_patients_as_classes()
        self._label({name: list(own) for name, own in self._found.items()}, classes)

    def _refuse_patients_as_classes(self) -> None:
        patients = defaultdict(set)
        for own in self._found.values():
            for name, volume in own.items():
                if "/" in name:
                    patients[name.partition("/")[0]].add(volume.patient or volume.files[0])
        single = [folder for folder in patients if len(patients[folder]) == 1 or folder.startswith("sub-")]
        # Where each folder has its t1 and its t2, those are scans of one patient.
        kinds = Counter(name.partition("/")[2] for own in self._found.values() for name in own)
        if 2 * len(kinds) < kinds.total() and all(kind[:1].isalpha() for kind in kinds) and len(kinds) < len(patients):
            single = list(patients)
        if len(patients) > 2 and 2 * len(single) > len(patients):
            raise FoldersInDoubt(
                f"Folders such as {single[0]} hold one patient each, but would count as classes. Set classes: [] if "
                "they are none, give a table of labels, or list the classes."
            )

    def _open(self, dataset_type: str) -> Records:
        from legation_envoy.readers.volumes.voxels import Voxels

        volumes, masks = self._found[dataset_type], self._paired.get(dataset_type, [])
        voxels = Voxels(volumes, masks, self._labels.get(dataset_type), self._dtype)
        return self._described(voxels, dataset_type, list(volumes))

    def _keys(self, dataset_type: str, records: Records, by: str) -> Any:
        if folded(by) == "patientid" and all(volume.format == "DICOM" for volume in self._every):
            return self._patients(dataset_type)
        return super()._keys(dataset_type, records, by)

    def _patients(self, dataset_type: str) -> Any:
        return np.array([volume.patient for volume in self._found[dataset_type].values()], object)

    def summary(self) -> list[str]:
        shapes = np.array([volume.shape for volume in self._every])
        lines = [f"sizes:        {shapes.min(axis=0).tolist()} to {shapes.max(axis=0).tolist()}"]
        if spacings := [volume.spacing.round(3) for volume in self._every if volume.affine]:
            lines.append(f"voxels in mm: {np.min(spacings, axis=0).tolist()} to {np.max(spacings, axis=0).tolist()}")
        return [*super().summary(), *lines]


def _refuse(problems: list[str]) -> None:
    if len(problems) > 1:
        raise ConfigError("\n  ".join([f"The volumes have {len(problems):,} problems:", *problems[:_PROBLEMS_TOLD]]))
    if problems:
        raise ConfigError(problems[0])


def _any_size(volumes: list["Volume"], folders: Mapping[str, Any]) -> tuple[int, ...]:
    """The shape that they declare, so that another site's may have other sizes."""
    if not volumes:
        raise ConfigError(f"There is no NIfTI, DICOM or .npy file in {', '.join(map(str, folders.values()))}.")
    first = volumes[0]
    for volume in volumes:
        if len(volume.stored_shape) != len(first.stored_shape):
            raise ConfigError(f"{first} has the shape {first.shape}, but {volume} {volume.shape}. Keep one kind.")
        if (volume.affine is None) != (first.affine is None):
            raise ConfigError(f"Of {first} and {volume}, only one says how it is oriented. Keep one kind.")
    return (-1,) * len(first.stored_shape)
