"""Writes NIfTI files and DICOM series."""

import nibabel
import numpy as np
import pydicom
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

VOXELS = np.arange(60, dtype="int16").reshape(3, 4, 5) * 2 - 20
AFFINE = np.array([[0.5, 0, 0, -7], [0, 0.8, 0, 3], [0, 0, 2.5, 11], [0, 0, 0, 1]])


def write_nifti(path, voxels=VOXELS, affine=AFFINE):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(voxels, affine), path)


def write_series(folder, voxels=VOXELS, affine=AFFINE, patient="P1"):
    """Slices along the first axis, each with an intercept of its own, under names that tell nothing of their order."""
    folder.mkdir(parents=True)
    across, down, along, origin = (np.diag([-1, -1, 1]) @ affine[:3]).T
    spacing = np.linalg.norm([down, along], axis=1)
    series, files = generate_uid(entropy_srcs=[str(folder)]), []
    for at, pixels in enumerate(voxels):
        file = pydicom.Dataset()
        file.file_meta = pydicom.dataset.FileMetaDataset()
        file.file_meta.TransferSyntaxUID, file.SOPClassUID = ExplicitVRLittleEndian, CTImageStorage
        file.SeriesInstanceUID, file.PatientID, file.PatientName, file.InstanceNumber = series, patient, patient, 1
        file.ImagePositionPatient = (origin + at * across).round(6).tolist()
        file.ImageOrientationPatient = [*(along / spacing[1]).tolist(), *(down / spacing[0]).tolist()]
        file.PixelSpacing, file.RescaleSlope, file.RescaleIntercept = spacing.tolist(), 2, -1000 - 2 * at
        file.set_pixel_data(((pixels + 1000 + 2 * at) // 2).astype("uint16"), "MONOCHROME2", 16)
        files.append(folder / f"IM{(at * 7 + 3) % 11}{at}")
        file.save_as(files[-1], enforce_file_format=True)
    return files
