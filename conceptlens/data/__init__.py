"""The one door through which every command reads DATA."""

from conceptlens.data.reader import DataLike, read_data
from conceptlens.data.samples import Data, Sample

__all__ = ["Data", "DataLike", "Sample", "read_data"]
