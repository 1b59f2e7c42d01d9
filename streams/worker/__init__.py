"""The Faust worker. An event passes through `adapter`, `app`, `routing`, `batch`, `writer` and `producer`."""
