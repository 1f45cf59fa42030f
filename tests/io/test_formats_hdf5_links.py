import h5py
import numpy as np
import pytest

from ssluq.errors import InputError
from ssluq.io.arrays import read_array, read_images, write_images

DATA = np.arange(1.0, 13).reshape(3, 4)


def save(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def save_virtual(path, source, name="raw"):
    layout = h5py.VirtualLayout(DATA.shape, float)
    layout[...] = h5py.VirtualSource(source, name, DATA.shape)
    with h5py.File(path, "a") as file:
        file.create_virtual_dataset("virtual", layout)
    return path


@pytest.mark.parametrize(("target", "key"), [("raw", "scan"), ("/", "scan/raw")])
def test_an_external_link_is_one_of_the_arrays(tmp_path, target, key):
    source = save(tmp_path / "source.h5", raw=DATA)
    link = h5py.ExternalLink("source.h5", target)
    np.testing.assert_array_equal(read_array(save(tmp_path / "only.h5", scan=link)), DATA)
    path = save(tmp_path / "in.h5", scan=link, dark=-DATA)
    with pytest.raises(InputError, match=rf"several arrays.*dark \(3x4\), {key} \(3x4\)"):
        read_images(path)
    file = read_images(path, key)
    output = write_images(tmp_path / "out", file.images, file)
    np.testing.assert_array_equal(read_array(output, key), DATA)

    source.unlink()
    for wanted in (None, key):
        with pytest.raises(InputError, match=r"links scan to .* in source\.h5, which is missing"):
            read_images(path, wanted)
    np.testing.assert_array_equal(read_array(path, "dark"), -DATA)


def test_second_names_and_loops_add_no_array(tmp_path):
    path = save(tmp_path / "in.h5", raw=DATA, alias=h5py.SoftLink("/raw"))
    with h5py.File(path, "a") as file:
        file.update(twin=file["raw"], loop=file["/"], self=h5py.ExternalLink("in.h5", "/"))
    assert read_images(path).header.key == "raw"
    for key in ("alias", "twin"):
        np.testing.assert_array_equal(read_array(path, key), DATA)


@pytest.mark.parametrize("stored_as", ["source.h5", "/moved/away/source.h5"])
def test_a_virtual_array_needs_its_source(tmp_path, stored_as):
    source = save(tmp_path / "source.h5", raw=DATA)
    inner = save_virtual(tmp_path / "inner.h5", stored_as)
    outer = save_virtual(tmp_path / "outer.h5", "inner.h5", "virtual")
    np.testing.assert_array_equal(read_array(outer), DATA)
    for damage in (lambda: save(source, renamed=DATA), source.unlink):
        damage()
        for path in (inner, outer):
            with pytest.raises(InputError, match=r"from raw in .*source\.h5, which is missing"):
                read_array(path)


def test_a_virtual_array_can_draw_on_its_own_file(tmp_path):
    path = save_virtual(save(tmp_path / "in.h5", raw=DATA), ".")
    np.testing.assert_array_equal(read_array(path, "virtual"), DATA)
