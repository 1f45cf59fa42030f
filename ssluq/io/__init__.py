"""Array files, stored weights and result records."""

from ssluq.io.arrays import ImageFile, list_files, read_array, read_images, stem, write_images
from ssluq.io.records import claim, read_record, write_record, write_table
from ssluq.io.regions import Regions, read_regions

__all__ = [
    "ImageFile",
    "Regions",
    "claim",
    "list_files",
    "read_array",
    "read_images",
    "read_record",
    "read_regions",
    "stem",
    "write_images",
    "write_record",
    "write_table",
]
