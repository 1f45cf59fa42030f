import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from ssluq.errors import InputError
from ssluq.io.arrays import read_array, read_images, write_images


def noise(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(np.iinfo(dtype).max, size=shape, dtype=dtype)


def rewritten(path, format=None, zoom=1, **options):
    file = read_images(path, **options)
    images = file.images.repeat(zoom, 1).repeat(zoom, 2)
    return write_images(path.with_name("out"), images, file, format)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_png_keeps_its_bits_and_its_alpha(tmp_path, channels, dtype):
    data, path = noise(6, 7, channels, dtype=dtype).squeeze(), tmp_path / "in.png"
    path.write_bytes(imagecodecs.png_encode(data))
    file = read_images(path)
    assert file.dtype == dtype
    colours = np.atleast_3d(data)[..., : 3 if channels > 2 else 1]
    np.testing.assert_array_equal(file.images[0], colours)
    np.testing.assert_array_equal(imagecodecs.imread(rewritten(path, "png")), data, strict=True)
    np.testing.assert_array_equal(np.load(rewritten(path, "npy")), data)
    tiff = rewritten(path)
    np.testing.assert_array_equal(tifffile.imread(tiff), data.astype(np.float32), strict=True)
    np.testing.assert_array_equal(read_images(tiff).images, file.images)


def test_png_output_is_rounded_and_clipped(tmp_path):
    Image.new("L", (4, 1)).save(tmp_path / "in.png", dpi=(254, 127))
    file, images = read_images(tmp_path / "in.png"), np.reshape([-3, 1.4, 1.6, 300], (1, 1, 4, 1))
    with Image.open(write_images(tmp_path / "out", images, file, "png")) as png:
        assert np.array(png).tolist() == [[0, 1, 2, 255]]
        assert png.info["dpi"] == pytest.approx((254, 127))
    with tifffile.TiffFile(write_images(tmp_path / "out", images, file)) as tiff:
        assert tiff.asarray().ravel() == pytest.approx([-3, 1.4, 1.6, 300])
        assert tiff.pages[0].get_resolution("centimeter") == pytest.approx((100, 50))


@pytest.mark.parametrize("name", ["in.png", "in.tif"])
@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_grey_saved_as_colour_is_grey(tmp_path, name, mode):
    data, path = noise(6, 7), tmp_path / name
    Image.fromarray(data).convert(mode).save(path)
    np.testing.assert_array_equal(read_images(path).images, data[None, ..., None])
    np.testing.assert_array_equal(read_array(path), data)
    np.testing.assert_array_equal(tifffile.imread(rewritten(path)), data)
    assert np.load(rewritten(path, "npy")).shape == (6, 7, len(mode))


@pytest.mark.parametrize("name", ["in.png", "in.tif"])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_palette_gives_its_colours(tmp_path, name, channels):
    indices, palette = noise(6, 7), noise(256, channels)
    image = Image.fromarray(indices)
    image.putpalette(np.broadcast_to(palette, (256, 3)).tobytes())
    image.save(tmp_path / name)
    np.testing.assert_array_equal(read_array(tmp_path / name), palette[indices].squeeze())


@pytest.mark.parametrize("name", ["in.png", "in.tif"])
def test_a_one_bit_mask_is_boolean(tmp_path, name):
    mask = noise(6, 7) > 100
    Image.fromarray(mask).save(tmp_path / name)
    np.testing.assert_array_equal(read_array(tmp_path / name), mask, strict=True)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_jpeg_is_read_as_it_displays(tmp_path, orientation):
    exif, path = Image.Exif(), tmp_path / "in.JPG"
    exif[274] = orientation
    Image.fromarray(noise(6, 9, 3)).save(path, exif=exif)
    with Image.open(path) as image:
        np.testing.assert_array_equal(
            tifffile.imread(rewritten(path)), ImageOps.exif_transpose(image)
        )


def test_imagej_keeps_indices_axes_and_calibration(tmp_path):
    data, path = noise(2, 3, 2, 6, 7), tmp_path / "in.tif"
    fields = {"axes": "TZCYX", "unit": "um", "spacing": 0.5, "finterval": 2.0}
    lut = noise(3, 256, dtype=np.uint16)
    tifffile.imwrite(path, data, imagej=True, colormap=lut, resolution=(4, 5), metadata=fields)
    np.testing.assert_array_equal(read_images(path).images[4, ..., 1], data[1, 1, 1])
    with tifffile.TiffFile(rewritten(path, zoom=2)) as tiff:
        np.testing.assert_array_equal(tiff.asarray()[..., ::2, ::2], data)
        assert (tiff.series[0].axes, tiff.pages[0].resolution) == ("TZCYX", (8, 10))
        assert [tiff.imagej_metadata[name] for name in list(fields)[1:]] == ["um", 0.5, 2.0]


def test_imagej_rgb_keeps_its_pixel_size(tmp_path):
    path = tmp_path / "in.tif"
    tifffile.imwrite(path, noise(6, 7, 3), imagej=True, resolution=(4, 4), metadata={"unit": "um"})
    with tifffile.TiffFile(rewritten(path)) as tiff:
        assert tiff.pages[0].get_resolution("centimeter") == pytest.approx((4e4, 4e4))


def test_ome_keeps_axes_sizes_and_channel_names(tmp_path):
    data, path = noise(2, 5, 6, 7), tmp_path / "in.ome.tif"
    fields = {"axes": "CZYX", "PhysicalSizeX": 80, "PhysicalSizeXUnit": "nm", "PhysicalSizeZ": 3}
    tifffile.imwrite(path, data, metadata=fields | {"Channel": {"Name": ["DAPI", "GFP"]}})
    output = rewritten(path, zoom=2)
    assert output.name == "out.ome.tif"
    with tifffile.TiffFile(output) as tiff:
        np.testing.assert_array_equal(tiff.asarray()[..., ::2, ::2], data)
        pixels = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]
    assert [pixels[name] for name in list(fields)[1:]] == [40, "nm", 3]
    assert [channel["Name"] for channel in pixels["Channel"]] == ["DAPI", "GFP"]


@pytest.mark.parametrize("channels", [3, 4])
def test_planar_channels_are_all_data(tmp_path, channels):
    data, path = noise(channels, 6, 7), tmp_path / "in.tif"
    tifffile.imwrite(path, data, photometric="rgb", planarconfig="separate")
    np.testing.assert_array_equal(read_images(path).images[0], data.transpose(1, 2, 0))
    np.testing.assert_array_equal(tifffile.imread(rewritten(path)), data)


def test_pages_of_one_shape_are_a_stack_and_others_need_a_key(tmp_path):
    data, path = noise(5, 6, 7), tmp_path / "in.tif"
    for page in data:
        tifffile.imwrite(path, page, append=True, compression="lzw")
    tifffile.imwrite(path, data[0, ::2, ::2], append=True, subfiletype=1)
    np.testing.assert_array_equal(read_images(path).images[..., 0], data)
    tifffile.imwrite(path, noise(9, 9), append=True)
    with pytest.raises(InputError, match="--key"):
        read_images(path)
    np.testing.assert_array_equal(read_array(path, "5"), noise(9, 9))


@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"ome": True}, {"metadata": None}])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_truncated_stack_never_loses_frames_silently(tmp_path, options, compression):
    path = tmp_path / "in.tif"
    tifffile.imwrite(path, noise(8, 32, 32), compression=compression, **options)
    content = path.read_bytes()
    for length in np.linspace(4, 8 * 32 * 32, 12, dtype=int):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match="truncated"):
            read_images(path)


def test_a_cut_ome_description_is_refused(tmp_path):
    path = tmp_path / "in.ome.tif"
    tifffile.imwrite(path, noise(2, 6, 7), metadata={"axes": "CYX"})
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="truncated"):
        read_images(path)


def test_ome_pixel_size_survives_axes_that_ome_lacks(tmp_path):
    path, fields = tmp_path / "in.ome.tif", {"PhysicalSizeX": 0.2, "PhysicalSizeY": 0.5}
    tifffile.imwrite(path, noise(5, 6, 7), metadata={"axes": "ZYX", **fields})
    with tifffile.TiffFile(rewritten(path, axes="NYX")) as tiff:
        assert tiff.pages[0].get_resolution("centimeter") == pytest.approx((5e4, 2e4))


@pytest.mark.parametrize("channels", [1, 2, 4, 5])
def test_channels_last_saved_without_axes_are_not_misread(tmp_path, channels):
    data, path = noise(12, 14, channels, dtype=np.uint16), tmp_path / "in.tif"
    tifffile.imwrite(path, data)
    axes = "YXC" if channels in (2, 5) else None
    if axes:
        with pytest.raises(InputError, match="pass --axes"):
            read_images(path)
    np.testing.assert_array_equal(read_images(path, axes=axes).images[0], data)
    np.testing.assert_array_equal(tifffile.imread(rewritten(path, axes=axes)), data)
