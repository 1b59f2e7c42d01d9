"""The keys of the feeds topic, `<placement>:<user id>`. A placement's name has no colon.

A message's partition is that of the user id alone, so that one worker's lease covers all of a user's feeds.
"""


def build_feed_key(placement: str, user_key: bytes) -> bytes:
    return b"%b:%b" % (placement.encode(), user_key)


def parse_feed_key(feed_key: bytes) -> tuple[str, bytes]:
    """Return the placement and the user's key."""
    placement, _, user_key = feed_key.partition(b":")
    return placement.decode(errors="replace"), user_key
