"""The former home of `FilePiece` and `Reader`."""

from glr_dask.sources.files.reading import FilePiece, Reader

__all__ = ["FilePiece", "Reader"]
