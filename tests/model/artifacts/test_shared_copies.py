import hashlib
import os
import tempfile

import numpy as np
import pytest
from safetensors import numpy as safetensors

from model.artifacts import shared_copies
from model.artifacts.manifest import Manifest
from model.artifacts.shared_copies import TemporaryDirectoryError, map_arrays, map_file


@pytest.fixture(autouse=True)
def copy_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / f"tripcast-models-{os.getuid()}"


def write_file(file, content):
    file.write_bytes(content)
    return file, Manifest(created=0, trained_until=None, checksums={file.name: hashlib.sha256(content).hexdigest()})


@pytest.mark.parametrize("block_bytes", [50, 64, 4096])
def test_arrays_are_mapped_whole_and_aligned(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(shared_copies, "_BLOCK_BYTES", block_bytes)
    rng, shapes = np.random.default_rng(0), [(), (0,), (3, 0), (1,), (7, 5), (200,)]
    expected = {
        f"{dtype} {shape}": rng.integers(100, size=shape).astype(dtype)
        for dtype in ("bool", "uint8", "uint16", "int32", "float32", "int64")
        for shape in shapes
    }
    actual = map_arrays(*write_file(tmp_path / "arrays", safetensors.save(expected)))
    assert actual.keys() == expected.keys()
    for name, array in actual.items():
        np.testing.assert_array_equal(array, expected[name], strict=True)
        assert array.ctypes.data % 64 == 0 or not array.size


def test_readers_share_one_copy_until_the_last_releases_it(tmp_path, copy_directory):
    source = write_file(tmp_path / "file", b"content")
    first, second = map_file(*source), map_file(*source)
    (copy,) = copy_directory.iterdir()
    assert copy.samefile(first.path) and copy.samefile(second.path)
    del first
    assert copy.exists()
    del second
    assert not copy.exists()


def test_an_overwritten_file_stays_mapped_and_is_refused_afterwards(tmp_path):
    file, manifest = write_file(tmp_path / "file", b"content")
    mapped = map_file(file, manifest)
    file.write_bytes(b"")
    assert mapped.content[:] == b"content"
    with pytest.raises(ValueError, match="file does not match its checksum"):
        map_file(file, manifest)


def test_the_copy_of_a_killed_process_is_never_used(tmp_path, copy_directory):
    source = write_file(tmp_path / "file", b"content")
    mapped = map_file(*source)
    (copy,) = copy_directory.iterdir()
    del mapped
    copy.write_bytes(b"damaged")
    assert map_file(*source).content[:] == b"content"


def test_a_directory_that_other_users_can_write_is_refused(tmp_path, copy_directory):
    copy_directory.mkdir()
    copy_directory.chmod(0o777)
    with pytest.raises(TemporaryDirectoryError, match="writable by another user"):
        map_file(*write_file(tmp_path / "file", b"content"))
