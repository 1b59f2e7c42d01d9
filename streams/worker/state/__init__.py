"""RocksDB, the changelog and the producer."""
