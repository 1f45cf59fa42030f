import h5py
import nibabel
import numpy as np
import pytest
import scipy.io
import scipy.sparse

from ssluq.errors import InputError
from ssluq.io.arrays import read_array, read_images, write_images

MATRIX = np.array([[1.0, 0, 2], [0, 3, 0]])


def kspace(*shape):
    return (np.arange(np.prod(shape)).reshape(shape) * (1 - 2j)).astype(np.complex64)


def save_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


SAVERS = {
    "npz": lambda path, arrays: np.savez(path, **arrays),
    "mat": scipy.io.savemat,
    "h5": save_hdf5,
}


@pytest.mark.parametrize("suffix", SAVERS)
def test_a_key_is_needed_only_among_several_arrays(tmp_path, suffix):
    path = tmp_path / f"in.{suffix}"
    SAVERS[suffix](path, {"noisy": MATRIX, "sigma": 0.1, "note": "text"})
    file = read_images(path)
    output = write_images(tmp_path / "out", -file.images, file)
    assert output.suffix == path.suffix
    np.testing.assert_array_equal(read_array(output, "noisy"), -MATRIX)
    SAVERS[suffix](path, {"a": MATRIX, "b": MATRIX.T})
    with pytest.raises(InputError, match=r"--key: a \(2x3\), b \(3x2\)"):
        read_images(path)
    with pytest.raises(InputError, match=f"no numeric array 'c'; choose one with {path.name}:NAME"):
        read_array(path, "c")
    np.testing.assert_array_equal(read_array(path, "b"), MATRIX.T)


def test_npz_pickles_are_not_loaded(tmp_path):
    np.savez(tmp_path / "in.npz", settings=np.array([{}, {}]))
    with pytest.raises(InputError, match="pickled"):
        read_array(tmp_path / "in.npz")


def save_matlab_7(path):
    cell = np.empty((2, 2), object)
    for index in range(4):
        cell[index % 2, index // 2] = MATRIX * (index + 1)
    sparse = scipy.sparse.csc_array(MATRIX)
    scipy.io.savemat(path, {"c": cell, "s": {"z": MATRIX * 1j}, "a": sparse, "note": "text"})


def save_matlab_7_3(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        cells = [file.create_dataset(f"#refs#/{i}", data=MATRIX.T * i).ref for i in (1, 2, 3, 4)]
        file["c"] = np.array(cells, h5py.ref_dtype).reshape(2, 2)
        file["s/z"] = np.rec.fromarrays([0 * MATRIX.T, MATRIX.T], names="real,imag")
        file.update({"a/data": [1.0, 3, 2], "a/ir": [0, 1, 0], "a/jc": [0, 1, 2, 3]})
        file["a"].attrs["MATLAB_sparse"] = 2
        file["note"] = np.uint16([[104], [105]])
        file["note"].attrs["MATLAB_class"] = np.bytes_("char")


@pytest.mark.parametrize("save", [save_matlab_7, save_matlab_7_3])
def test_matlab_versions_read_alike(tmp_path, save):
    path = tmp_path / "in.mat"
    save(path)
    for key, expected in [("c/3", 3 * MATRIX), ("s/z", 1j * MATRIX), ("a", MATRIX)]:
        np.testing.assert_array_equal(read_array(path, key), expected, strict=True)
    with pytest.raises(InputError, match="no numeric array 'note'"):
        read_array(path, "note")
    file = read_images(path, "c/1")
    output = write_images(tmp_path / "out", file.images, file)
    np.testing.assert_array_equal(scipy.io.loadmat(output)["c_1"], MATRIX)


@pytest.mark.parametrize(("shape", "axes"), [((2, 3, 8, 6), "NCYX"), ((2, 8, 6), "NYX")])
def test_fastmri(tmp_path, shape, axes):
    data, mask = kspace(*shape), [1.0, 0, 1, 1, 0, 0]
    others = {"mask": mask, "reconstruction_rss": np.ones((2, 4, 4)), "ismrmrd_header": "<xml/>"}
    save_hdf5(tmp_path / "in.h5", {"kspace": data, **others})
    file = read_images(tmp_path / "in.h5", kind="kspace")
    assert (file.axes, file.mask.tolist()) == (axes, mask)
    np.testing.assert_array_equal(file.images, data.reshape(2, -1, 8, 6).transpose(0, 2, 3, 1))
    with h5py.File(write_images(tmp_path / "out", file.images[..., :1], file)) as output:
        np.testing.assert_array_equal(output["reconstruction"], file.images[..., 0])


def test_kspace_beside_coil_maps_needs_a_key(tmp_path):
    save_hdf5(tmp_path / "in.h5", {"kspace": kspace(8, 8, 3), "maps": kspace(8, 8, 3)})
    with pytest.raises(InputError, match="--key"):
        read_images(tmp_path / "in.h5", kind="kspace")
    assert read_images(tmp_path / "in.h5", "kspace", kind="kspace").axes == "YXC"


def test_hdf5_keeps_its_voxel_size(tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as source:
        source.create_dataset("t0/raw", data=MATRIX).attrs["element_size_um"] = [2, 0.5, 0.25]
    file = read_images(tmp_path / "in.h5", "/t0/raw")
    with h5py.File(write_images(tmp_path / "out", file.images, file)) as output:
        assert output["t0/raw"].attrs["element_size_um"] == pytest.approx([2, 0.5, 0.25])


def save_cfl(path, data):
    dimensions = " ".join(map(str, data.shape + (1,) * (16 - data.ndim)))
    path.with_suffix(".hdr").write_text(f"# Dimensions\n{dimensions} \n# Command\nphantom 5\n")
    path.write_bytes(data.tobytes(order="F"))
    return path


@pytest.mark.parametrize("shape", [(1, 5, 4, 3), (5, 1, 4, 3), (5, 4, 1, 3)])
def test_cfl_follows_bart_dimensions(tmp_path, shape):
    data = kspace(*shape)
    file = read_images(save_cfl(tmp_path / "in.cfl", data), kind="kspace")
    np.testing.assert_array_equal(file.images[0], data.squeeze())
    output = write_images(tmp_path / "out", file.images[..., :1], file)
    assert output.read_bytes() == data[..., :1].tobytes(order="F")
    assert output.with_suffix(".hdr").read_text().split()[2:] == [*map(str, shape[:3]), "1"]


def test_cfl_refuses_a_lost_header_and_3d_kspace(tmp_path):
    path = save_cfl(tmp_path / "in.cfl", kspace(5, 4, 3, 2))
    with pytest.raises(InputError, match="3-D k-space"):
        read_images(path, kind="kspace")
    assert read_images(path, axes="ZYXC", kind="kspace").images.shape == (5, 4, 3, 2)
    path.with_suffix(".hdr").unlink()
    with pytest.raises(InputError, match=r"in\.hdr is missing"):
        read_array(path)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
def test_nifti_applies_its_slope_and_keeps_its_place(tmp_path, suffix):
    data = np.arange(120, dtype=np.int16).reshape(4, 5, 3, 2)
    affine = np.array([[0, 2.0, 0, 10], [-4, 0, 0, 20], [0, 0, 3, 30], [0, 0, 0, 1]])
    source = nibabel.Nifti1Image(data, affine)
    source.header.set_slope_inter(0.5, -7)
    nibabel.save(source, tmp_path / f"in{suffix}")
    file = read_images(tmp_path / f"in{suffix}")
    assert (file.axes, file.dtype) == ("YXZT", np.float32)
    np.testing.assert_array_equal(file.images[5, ..., 0], data[..., 2, 1] / 2 - 7)

    output = nibabel.load(write_images(tmp_path / "out", file.images + 0.125, file))
    assert output.get_filename().endswith(suffix) and output.get_data_dtype() == np.float32
    np.testing.assert_array_equal(output.get_fdata(), data / 2 - 6.875)
    np.testing.assert_array_equal(output.affine, affine)

    finer = nibabel.load(write_images(tmp_path / "x2", file.images.repeat(2, 1).repeat(2, 2), file))
    assert finer.header.get_zooms()[:3] == (2, 1, 3)
    corner = [-0.5, -0.5, -0.5, 1]
    np.testing.assert_allclose(finer.affine @ corner, affine @ corner)
