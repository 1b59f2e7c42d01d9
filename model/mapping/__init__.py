"""Maps a producer's own messages or rows to records, as the settings section `sources` declares."""
