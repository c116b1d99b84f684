"""Retrieval of a study from a PACS, by DICOMweb (DICOM PS3.18)."""
