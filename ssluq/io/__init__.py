"""Array files, stored weights and result records."""

from ssluq.io.arrays import ImageFile, list_files, read_array, read_images, write_images

__all__ = ["ImageFile", "list_files", "read_array", "read_images", "write_images"]
