"""Bulk-loads warm profiles into RocksDB, which would take hours through the slower systems themselves."""

from pathlib import Path

import msgspec
import rocksdict


def fill_state_stores(
    workload_directory: Path, system: str, profiles_file: str, options: rocksdict.Options, key_suffix: bytes = b""
) -> None:
    """Create one database per partition with the system's own `options`. Profiles are assigned round-robin."""
    profiles = msgspec.msgpack.decode((workload_directory / profiles_file).read_bytes())
    for partition, user_indices in enumerate(
        msgspec.msgpack.decode((workload_directory / "users.msgpack").read_bytes())
    ):
        directory = workload_directory / system / str(partition)
        directory.mkdir(parents=True)
        batch = rocksdict.WriteBatch(raw_mode=True)
        for user_index in user_indices:
            batch[b"u%d%s" % (user_index, key_suffix)] = profiles[user_index % len(profiles)]
        database = rocksdict.Rdict(str(directory), options)
        database.write(batch)
        database.compact_range(None, None)
        database.close()
