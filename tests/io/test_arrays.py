import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from ssluq.errors import InputError
from ssluq.io import arrays


def ramp(*shape, dtype=np.float32):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


@pytest.fixture
def saved(tmp_path):
    def save(array, name="input.npy"):
        np.save(tmp_path / name, array)
        return tmp_path / name

    return save


def test_a_folder_gives_its_array_files_in_order(tmp_path):
    wanted = ["a.ome.tif", "b.PNG", "c.nii.gz", "d.cfl"]
    for name in [*wanted, "d.hdr", "._a.tif", ".e.npy", "Thumbs.db", "README.txt", "log.csv"]:
        (tmp_path / name).touch()
    (tmp_path / "folder.tif").mkdir()
    files = arrays.list_files(tmp_path)
    assert [file.name for file in files] == wanted
    assert [arrays.stem(file) for file in files] == ["a", "b", "c", "d"]
    assert arrays.stem("scan.0.5mm.NII.GZ") == "scan.0.5mm"


def test_listing_refuses_nothing_and_collisions(tmp_path, saved):
    with pytest.raises(InputError, match="no supported file"):
        arrays.list_files(tmp_path)
    (tmp_path / "Input.csv").touch()
    assert arrays.list_files(tmp_path) == [tmp_path / "Input.csv"]
    assert arrays.list_files(saved(ramp(2, 2))) == [tmp_path / "input.npy"]
    (tmp_path / "Input.tif").touch()
    with pytest.raises(InputError, match=r"Input\.tif and input\.npy"):
        arrays.list_files(tmp_path)


@pytest.mark.parametrize(
    ("shape", "kind", "axes", "canonical"),
    [
        ((9,), "image", "Y", (1, 9, 1, 1)),
        ((1, 9), "image", "NY", (1, 9, 1, 1)),
        ((7, 9), "image", "YX", (1, 7, 9, 1)),
        ((7, 9, 1), "image", "YXN", (1, 7, 9, 1)),
        ((7, 9, 3), "image", "YXC", (1, 7, 9, 3)),
        ((7, 9, 4), "image", "YXC", (1, 7, 9, 4)),
        ((20, 8, 8), "image", "NYX", (20, 8, 8, 1)),
        ((5, 12, 17), "image", "NYX", (5, 12, 17, 1)),
        ((2, 7, 9, 3), "image", "NYXC", (2, 7, 9, 3)),
        ((2, 5, 12, 17), "image", "NNYX", (10, 12, 17, 1)),
        ((23, 18, 8), "kspace", "YXC", (1, 23, 18, 8)),
        ((8, 23, 18), "kspace", "CYX", (1, 23, 18, 8)),
        ((9, 9, 1, 4), "kspace", "YXNC", (1, 9, 9, 4)),
        ((3, 9, 9, 2), "kspace", "CYXR", (1, 9, 9, 3)),
        ((6, 9), "signals", "NY", (6, 9, 1, 1)),
        ((9, 1), "signals", "YX", (1, 9, 1, 1)),
        ((6, 7, 3), "signals", "NYX", (6, 7, 3, 1)),
        ((6, 7, 8, 2), "signals", "NYXC", (6, 7, 8, 2)),
    ],
)
def test_bare_arrays_get_axes_and_come_back_unchanged(saved, shape, kind, axes, canonical):
    path = saved(ramp(*shape))
    file = arrays.read_images(path, kind=kind)
    assert (file.axes, file.images.shape) == (axes, canonical)
    output = arrays.write_images(path.with_name("out.1"), file.images, file)
    assert output.name == "out.1.npy"
    np.testing.assert_array_equal(np.load(output), ramp(*shape), strict=True)


@pytest.mark.parametrize(
    ("shape", "kind"),
    [((8, 8, 8), "image"), ((9, 9, 5), "image"), ((6, 7, 8), "image"), ((2, 3, 9, 9), "kspace")],
)
def test_doubtful_shapes_ask_for_axes(saved, shape, kind):
    with pytest.raises(InputError, match="pass --axes="):
        arrays.read_images(saved(ramp(*shape)), kind=kind)


def test_given_axes_place_every_value(saved):
    data = ramp(2, 3, 4, 5, 6)
    file = arrays.read_images(saved(data), axes="xtczy")
    np.testing.assert_array_equal(file.images, data.transpose(1, 3, 4, 0, 2).reshape(15, 6, 2, 4))


@pytest.mark.parametrize("axes", ["YX", "YYX", "NCX", "NHW", "Y,X", "YXR"])
def test_bad_axes_are_refused(saved, axes):
    with pytest.raises(InputError, match=f"--axes={axes}"):
        arrays.read_images(saved(ramp(3, 4, 5)), axes=axes)


@pytest.mark.parametrize("dtype", ["?", "i1", ">u2", ">f4", "f2", "f8", ">c16"])
def test_types_and_orders_keep_their_values(saved, dtype):
    data = np.asfortranarray(ramp(5, 7, dtype=dtype))
    file = arrays.read_images(saved(data))
    assert file.images.dtype == (np.complex64 if "c" in dtype else np.float32)
    assert file.dtype == arrays.read_array(file.path).dtype == np.dtype(dtype).newbyteorder("=")
    np.testing.assert_array_equal(file.images[0, ..., 0], data)


def test_pairs_are_complex_and_the_coil_axis_is_dropped(saved, tmp_path):
    data = ramp(3, 9, 9, 2)
    file = arrays.read_images(saved(data), kind="kspace")
    np.testing.assert_array_equal(file.images[0, ..., 1], data[1, ..., 0] + 1j * data[1, ..., 1])
    coil = file.images[..., :1]
    np.testing.assert_array_equal(np.load(arrays.write_images(tmp_path / "a", coil, file)), data[0])
    assert np.load(arrays.write_images(tmp_path / "b", abs(coil), file)).shape == (9, 9)


def test_vectors_can_become_images(saved, tmp_path):
    file = arrays.read_images(saved(ramp(2, 5)), kind="signals")
    output = arrays.write_images(tmp_path / "out", ramp(2, 3, 4, 1), file)
    np.testing.assert_array_equal(np.load(output), ramp(2, 3, 4))


@pytest.mark.parametrize("format", ["npy", "tif", "mat", "h5", "nii", "cfl"])
@pytest.mark.parametrize("shape", [(7, 9), (7, 9, 3), (2, 8, 8), (2, 7, 9, 4)])
@pytest.mark.parametrize("factor", [-1e6 / 3, 1e20, 1 - 2j])
def test_every_float_format_keeps_every_value(saved, tmp_path, format, shape, factor):
    file = arrays.read_images(saved(ramp(*shape)))
    output = arrays.write_images(tmp_path / "out", file.images * factor, file, format)
    assert output == arrays.output_path(tmp_path / "out", file, format)
    np.testing.assert_array_equal(arrays.read_images(output).images, file.images * factor)


@pytest.mark.parametrize(
    ("data", "format", "cause"),
    [
        (ramp(2, 8, 8, dtype="u1"), "png", "a stack"),
        (ramp(8, 8, dtype="c8"), "png", "complex"),
        (ramp(8, 8), "png", "float32"),
        (ramp(8, 8), "gif", "--format must be"),
    ],
)
def test_unfit_formats_are_refused_before_writing(saved, tmp_path, data, format, cause):
    with pytest.raises(InputError, match=cause):
        arrays.output_path(tmp_path / "out", arrays.read_images(saved(data)), format)


@pytest.mark.parametrize(("format", "taken"), [("npy", "out.npy"), ("cfl", "out.hdr")])
def test_nothing_is_overwritten_or_left_behind(saved, tmp_path, format, taken):
    file = arrays.read_images(saved(ramp(4, 4)))
    (tmp_path / taken).write_text("mine")
    with pytest.raises(InputError, match=f"{taken} already exists"):
        arrays.write_images(tmp_path / "out", file.images, file, format)
    assert (tmp_path / taken).read_text() == "mine"
    assert {path.name for path in tmp_path.iterdir()} == {"input.npy", taken}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (np.array([{}, {}]), "pickled"),
        (np.array(["a", "b"]), "non-numeric"),
        (np.zeros((0, 4)), "empty array"),
        (np.array(3.0), "single number"),
        (np.full(4, 1e300), "beyond single precision"),
    ],
)
def test_bad_values_are_named(saved, data, cause):
    with pytest.raises(InputError, match=rf"input\.npy: .*{cause}"):
        arrays.read_images(saved(data))


@pytest.mark.parametrize("format", [each for each in arrays.FORMATS if each != "png"])
def test_unmeasured_pixels_pass_in_and_out(saved, tmp_path, format):
    data = ramp(5, 7)
    data[0, :3] = np.nan, np.inf, -np.inf
    file = arrays.read_images(saved(np.stack([data] * 3, axis=-1, dtype=float)))
    np.testing.assert_array_equal(file.images, data[None, ..., None], strict=True)
    output = arrays.write_images(tmp_path / "out", file.images, file, format)
    np.testing.assert_array_equal(arrays.read_images(output).images.real, file.images)


def test_png_refuses_nan(saved, tmp_path):
    with pytest.raises(InputError, match="PNG cannot hold NaN"):
        arrays.output_path(tmp_path / "out", arrays.read_images(saved([[1, np.nan]] * 2)), "png")
    file = arrays.read_images(saved(ramp(5, 7, dtype="u1")))
    with pytest.raises(InputError, match="PNG cannot hold NaN"):
        arrays.write_images(tmp_path / "out", file.images * np.nan, file, "png")


@pytest.mark.parametrize(
    "read",
    [
        arrays.read_array,
        lambda path: arrays.read_images(path, kind="kspace"),
        lambda path: arrays.read_images(path, kind="signals"),
        lambda path: arrays.read_maps(path, arrays.read_images(path)),
    ],
)
def test_only_images_may_hold_nan(saved, read):
    with pytest.raises(InputError, match=r"input\.npy: has NaN or infinity in 2 of its 4"):
        read(saved([[1, np.nan], [np.inf, 4]]))


def test_bad_paths_are_named(tmp_path):
    (tmp_path / "empty.tif").touch()
    (tmp_path / "scan.dcm").write_text("x")
    for name, cause in [("no.npy", "no such"), ("empty.tif", "empty"), ("scan.dcm", "unsupported")]:
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            arrays.read_array(tmp_path / name)


@pytest.mark.parametrize("format", arrays.FORMATS)
@pytest.mark.parametrize("damage", ["truncated", "junk"])
def test_damaged_files_get_one_line(saved, tmp_path, capfd, format, damage):
    file = arrays.read_images(
        saved(np.random.default_rng(0).integers(256, size=(40, 40), dtype="u1"))
    )
    path = arrays.write_images(tmp_path / "out", file.images, file, format)
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2] if damage == "truncated" else b"junk\n" * 99)
    with pytest.raises(InputError, match=rf"\A[^\n]*out\.{format}: [^\n]+\Z"):
        arrays.read_images(path)
    assert capfd.readouterr().err == ""


def test_the_size_limit_is_checked_from_the_header(tmp_path):
    with (tmp_path / "huge.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (2**16, 2**16)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(InputError, match="65536x65536 is over the limit"):
        arrays.read_images(tmp_path / "huge.npy")


def test_a_stack_is_held_once(saved, tmp_path):
    path = saved(np.ones((16, 256, 256), np.float32))
    tracemalloc.start()
    file = arrays.read_images(path)
    arrays.write_images(tmp_path / "out", file.images, file)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * file.images.nbytes


def test_format_libraries_load_on_first_use():
    code = "import sys, ssluq.io.arrays; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"h5py", "nibabel", "scipy.io", "tifffile", "imagecodecs"} & set(loaded)
