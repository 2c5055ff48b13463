"""Volumes: NIfTI files, DICOM series and .npy files."""
