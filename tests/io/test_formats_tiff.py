"""Stacks in pieces, sets of files, and ImageJ's calibrations."""

import math

import h5py
import numpy as np
import pytest
import tifffile

from ssluq.errors import InputError
from ssluq.io.arrays import list_files, read_array, read_images
from tests.io.test_formats_pictures import noise, rewritten


@pytest.mark.parametrize("compressed", [{1, 3, 5, 7, 9}, {3}, {0, 1}])
@pytest.mark.parametrize("metadata", [None, {}])
def test_pages_keep_their_order_whatever_their_compression(tmp_path, compressed, metadata):
    data, path = noise(10, 12, 14), tmp_path / "in.tif"
    with tifffile.TiffWriter(path) as tiff:
        for index, page in enumerate(data):
            tiff.write(page, metadata=metadata, compression="zlib" if index in compressed else None)
    np.testing.assert_array_equal(read_array(path), data, strict=True)


@pytest.mark.filterwarnings("ignore:.*stored as RGB")
@pytest.mark.parametrize("cuts", [[5], [3], [4, 7], [5, 7], [1]])
@pytest.mark.parametrize("frame", [(12, 14), (12, 14, 3)])
def test_a_stack_appended_in_chunks_is_one_stack(tmp_path, cuts, frame):
    data, path = noise(8, *frame), tmp_path / "in.tif"
    for chunk in np.split(data, cuts):
        tifffile.imwrite(path, chunk.squeeze(), append=True)
    np.testing.assert_array_equal(read_images(path).images.squeeze(), data)
    np.testing.assert_array_equal(tifffile.imread(rewritten(path)), data)
    np.testing.assert_array_equal(read_array(path, "0"), data[: cuts[0]].squeeze())


@pytest.mark.parametrize(
    ("shapes", "fields"),
    [
        ([(5, 12, 14), (6, 12, 14)], [{"axes": "TYX"}, {"axes": "ZYX"}]),
        ([(5, 12, 14), (6, 12, 14)], [{"name": "scan"}, {"name": "dark"}]),
        ([(12, 14, 3), (9, 14, 3)], [{}, {}]),
    ],
)
def test_different_images_are_not_joined(tmp_path, shapes, fields):
    for shape, metadata in zip(shapes, fields, strict=True):
        tifffile.imwrite(tmp_path / "in.tif", noise(*shape), append=True, metadata=metadata)
    with pytest.raises(InputError, match="several arrays"):
        read_images(tmp_path / "in.tif")


def save_ome_set(folder, data, described=None):
    """Positions × channels × slices, with a file for each channel of each position."""
    positions, channels, slices, height, width = data.shape
    names = {at: "p{}c{}.ome.tif".format(*at) for at in np.ndindex(positions, channels)}
    images = "".join(
        f'<Image ID="Image:{p}"><Pixels ID="Pixels:{p}" DimensionOrder="XYZCT" Type="uint8" '
        f'SizeX="{width}" SizeY="{height}" SizeZ="{slices}" SizeC="{channels}" SizeT="1">'
        + "".join(
            f'<TiffData FirstC="{c}" IFD="0" PlaneCount="{slices}">'
            f'<UUID FileName="{names[p, c]}">urn:uuid:{names[p, c]}</UUID></TiffData>'
            for c in range(channels)
        )
        + "</Pixels></Image>"
        for p in range(positions)
    )
    for at, name in names.items():
        body = images if described in (None, name) else f'<BinaryOnly MetadataFile="{described}"/>'
        xml = f'<?xml version="1.0"?><OME UUID="urn:uuid:{name}">{body}</OME>'
        tifffile.imwrite(folder / name, data[at], description=xml, metadata=None, ome=False)


@pytest.mark.parametrize("shape", [(1, 3), (2, 1), (2, 2)])
def test_a_folder_gives_each_image_of_an_ome_set_once(tmp_path, shape):
    data = noise(*shape, 5, 12, 14)
    save_ome_set(tmp_path, data)
    paths = list_files(tmp_path)
    assert [path.name for path in paths] == [f"p{p}c0.ome.tif" for p in range(len(data))]
    for path, position in zip(paths, data, strict=True):
        np.testing.assert_array_equal(read_images(path).images, np.moveaxis(position, 0, -1))


def test_an_ome_set_is_read_from_the_file_that_describes_it(tmp_path):
    data = noise(1, 2, 5, 12, 14)
    save_ome_set(tmp_path, data, described="p0c1.ome.tif")
    (path,) = list_files(tmp_path)
    np.testing.assert_array_equal(read_array(path), data[0])
    np.testing.assert_array_equal(read_array(tmp_path / "p0c0.ome.tif"), data[0, 0])


def test_an_ome_set_that_lacks_a_file_is_refused(tmp_path, capfd):
    save_ome_set(tmp_path, noise(1, 3, 5, 12, 14))
    (tmp_path / "p0c1.ome.tif").unlink()
    with pytest.raises(InputError, match=r"incomplete.*p0c1\.ome\.tif"):
        read_images(list_files(tmp_path)[0])
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("fields", "micrometres"),
    [
        ({"unit": "um", "yunit": "nm", "zunit": "mm", "spacing": 3}, [3e3, 2e-4, 0.25]),
        ({"unit": "Å", "spacing": 3}, [3e-4, 2e-5, 2.5e-5]),
        ({"unit": "\N{ANGSTROM SIGN}", "spacing": -3}, [3e-4, 2e-5, 2.5e-5]),
        ({"unit": "\N{MICRO SIGN}m"}, [1, 0.2, 0.25]),
        ({"unit": "Microns", "zunit": "pm"}, [1e-6, 0.2, 0.25]),
    ],
)
def test_each_imagej_axis_has_its_own_unit(tmp_path, fields, micrometres):
    path, metadata = tmp_path / "in.tif", {"axes": "ZYX", **fields}
    tifffile.imwrite(path, noise(5, 6, 7), imagej=True, resolution=(4, 5), metadata=metadata)
    with h5py.File(rewritten(path, "h5")) as file:
        assert file["reconstruction"].attrs["element_size_um"] == pytest.approx(micrometres)
    assert read_images(rewritten(path)).header.spacing == read_images(path).header.spacing


@pytest.mark.parametrize("size", [2.0, 0.01])
def test_ome_angstroms_reach_a_plain_tiff(tmp_path, size):
    path, metadata = tmp_path / "in.ome.tif", {"axes": "ZYX"}
    for name in ("PhysicalSizeX", "PhysicalSizeY"):
        metadata |= {name: size, f"{name}Unit": "Å"}
    tifffile.imwrite(path, noise(5, 6, 7), metadata=metadata)
    spacing = read_images(rewritten(path, axes="NYX")).header.spacing
    assert spacing == pytest.approx({"X": size * 1e-7, "Y": size * 1e-7}, abs=0, rel=1e-6)


@pytest.mark.parametrize(
    ("function", "coefficients", "at_4"),
    [
        (0, [-32768, 1], -32764),
        (1, [1, 2, 3], 57),
        (4, [2, 0.25], 2 * math.e),
        (5, [3, 0.5], 6),
        (6, [2, 0.5], 2 * math.log(2)),
        (7, [11, 2, 2, 1], 3),
        (8, [2, 3, 2, 2], 12 / math.e),
        (9, [1, 3, 2], 1 + 3 * math.log(2)),
        (10, [0, 2, 3, 5], 6),
        (11, [2, 0.25, 1], 2 / math.e + 1),
        (12, [1, 3, 2, 1], 1 + 2 / math.e**2),
        (13, [2, 0.25, 1], 3 - 2 / math.e),
        (21, [], math.log10(255 / 4)),
    ],
)
def test_results_have_the_values_that_imagej_shows(tmp_path, function, coefficients, at_4):
    path, fields = tmp_path / "in.tif", {"cf": function, "vunit": "HU", "xorigin": 3}
    fields |= {f"c{index}": value for index, value in enumerate(coefficients)}
    tifffile.imwrite(path, np.full((6, 7), 4, np.uint8), imagej=True, metadata=fields)
    with tifffile.TiffFile(rewritten(path, zoom=2)) as tiff:
        np.testing.assert_allclose(tiff.asarray(), at_4, rtol=1e-6)
        kept = tiff.imagej_metadata
    assert (kept["vunit"], kept["xorigin"], "cf" in kept) == ("HU", 6, False)
    with pytest.raises(InputError, match="PNG cannot hold float32"):
        rewritten(path, "png")
