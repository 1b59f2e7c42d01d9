"""Memory-maps a bundle's files through copies in the temporary directory, which the processes of one user share.

Mapping the files themselves would raise SIGBUS once they are overwritten, or pruned on a network file system. A copy
is never modified. Each process that maps it holds a shared lock on it, and a copy with no lock is deleted.
"""

import fcntl
import hashlib
import math
import mmap
import os
import stat
import tempfile
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from safetensors import safe_open

from model.artifacts.manifest import Manifest
from model.errors import UserError
from model.profiles.entry_format import hash_text

# One huge page. With few, long calls that release the GIL, a loading thread seldom delays the others.
_BLOCK_BYTES = 2 << 20
_ALIGNMENT = 64  # a cache line; the safetensors format cannot pad between arrays
_DTYPES = {"BOOL": np.dtype(bool)} | {
    f"{kind.upper()}{8 * size}": np.dtype(f"{kind}{size}")
    for kind, sizes in (("f", (2, 4, 8)), ("i", (1, 2, 4, 8)), ("u", (1, 2, 4, 8)))
    for size in sizes
}


class TemporaryDirectoryError(UserError):
    """The copy cannot be made, which is no fault of the bundle."""


class SharedCopy(NamedTuple):
    path: Path  # valid while `content` is referenced
    content: mmap.mmap  # copy-on-write, because numba would compile each kernel again for read-only arrays


def verify_checksum(file: Path, manifest: Manifest) -> Path:
    digest, block = hashlib.sha256(), memoryview(bytearray(min(file.stat().st_size, _BLOCK_BYTES)))
    with file.open("rb", buffering=0) as reader:
        while size := reader.readinto(block):
            digest.update(block[:size])
    if digest.hexdigest() != manifest.checksums.get(file.name):
        raise ValueError(f"{file.name} does not match its checksum")
    return file


def map_file(file: Path, manifest: Manifest) -> SharedCopy:
    """Verify the checksum of `file`, and map a copy of it."""
    return _map_copy(verify_checksum(file, manifest), manifest, [file.stat().st_size], [0])


def map_arrays(file: Path, manifest: Manifest) -> dict[str, np.ndarray]:
    """Verify the checksum of a safetensors `file`, and map a copy in which each array starts on a cache line."""
    with safe_open(verify_checksum(file, manifest), "np", backend="pread") as reader:
        slices = {name: reader.get_slice(name) for name in reader.offset_keys()}
        layouts = {name: (array.get_shape(), _DTYPES[array.get_dtype()]) for name, array in slices.items()}
    array_sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in layouts.values()]
    sizes = [file.stat().st_size - sum(array_sizes), *array_sizes]  # the header comes first
    offsets = list(accumulate((size + -size % _ALIGNMENT for size in sizes[:-1]), initial=0))
    content = _map_copy(file, manifest, sizes, offsets).content
    return {
        name: np.ndarray(shape, dtype, content, offset)
        for (name, (shape, dtype)), offset in zip(layouts.items(), offsets[1:], strict=True)
    }


def _map_copy(source: Path, manifest: Manifest, sizes: Sequence[int], offsets: Sequence[int]) -> SharedCopy:
    """The copy has the consecutive parts of `source`, of `sizes` bytes, at `offsets`."""
    try:
        path = _prepare_directory() / f"{hash_text(manifest.version):016x}-{manifest.checksums[source.name]}"
        copy = _open_copy(path, lambda target: _copy_parts(source, target, sizes, offsets))
    except OSError as error:
        raise TemporaryDirectoryError(f"cannot copy the model's {source.name} to TMPDIR: {error}") from error
    content = mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_COPY, trackfd=False)
    weakref.finalize(content, _release_copy, copy, path)
    np.frombuffer(content, np.uint8)[:: mmap.PAGESIZE].max()  # takes the page faults now, without the GIL
    return SharedCopy(Path(f"/dev/fd/{copy.fileno()}"), content)


def _prepare_directory() -> Path:
    """Also deletes the copies of processes that were killed."""
    directory = Path(tempfile.gettempdir(), f"tripcast-models-{os.getuid()}")
    directory.mkdir(0o700, exist_ok=True)
    status = directory.lstat()
    if status.st_uid != os.getuid() or stat.S_IMODE(status.st_mode) & 0o022:
        raise OSError(f"{directory} is writable by another user; delete it, or set TMPDIR")
    for path in directory.iterdir():
        with suppress(FileNotFoundError):
            _release_copy(path.open("rb"), path)
    return directory


def _open_copy(path: Path, write_content: Callable[[IO[bytes]], None]) -> IO[bytes]:
    """`path` appears only once it is complete. If two processes write it at the same time, both use the first."""
    with suppress(FileNotFoundError):
        return _lock_copy(path.open("rb"))
    with tempfile.NamedTemporaryFile(buffering=_BLOCK_BYTES, dir=path.parent, delete_on_close=False) as staged:
        write_content(_lock_copy(staged))
        with suppress(FileNotFoundError):  # another process deleted either file before it was locked here
            with suppress(FileExistsError):
                os.link(staged.name, path)
            return _lock_copy(path.open("rb"))
        return os.fdopen(os.dup(staged.fileno()), "rb")


def _lock_copy(copy: IO[bytes]) -> IO[bytes]:
    fcntl.flock(copy, fcntl.LOCK_SH)
    return copy


def _release_copy(copy: IO[bytes], path: Path) -> None:
    with copy, suppress(BlockingIOError):
        fcntl.flock(copy, fcntl.LOCK_EX | fcntl.LOCK_NB)
        path.unlink(missing_ok=True)


def _copy_parts(source: Path, target: IO[bytes], sizes: Sequence[int], offsets: Sequence[int]) -> None:
    """Each write is one aligned block, so that the kernel can cache it and map it as a huge page."""
    block, total_size = np.zeros(_BLOCK_BYTES, np.uint8), offsets[-1] + sizes[-1]
    with source.open("rb") as reader:
        for block_start in range(0, total_size, _BLOCK_BYTES):
            for size, offset in zip(sizes, offsets, strict=True):
                part = block[max(offset - block_start, 0) : max(offset + size - block_start, 0)]
                if len(part) and reader.readinto(part.data) < len(part):
                    raise ValueError(f"{source.name} was truncated while it was being read")
            target.write(block[: total_size - block_start].data)
            target.flush()
