"""The event time up to which a log is complete. A device with a fast clock must not advance it."""

import numpy as np

HOUR_MS = 3_600_000
# The latest users are outliers if they are at most this share of all users and a gap separates them from the rest.
MAX_OUTLIER_SHARE = 0.01
# A gap is longer than an hour, and than the period in which this many users before it had their last event.
REFERENCE_USER_COUNT = 100


def find_last_times(user_indices: np.ndarray, timestamps: np.ndarray, now_ms: int) -> np.ndarray:
    """The latest timestamp up to `now_ms` of each user who has one."""
    is_past = timestamps <= now_ms
    last_time_by_user = np.full(user_indices.max(initial=0) + 1, -1)
    np.maximum.at(last_time_by_user, user_indices[is_past], timestamps[is_past])
    return last_time_by_user[last_time_by_user >= 0]


def compute_watermark(last_times: np.ndarray) -> int | None:
    """The latest of the users' `last_times` that is not an outlier; None if there is none.

    The clock alone is not enough: an event that was ahead on arrival may be in the past when the log is read.
    """
    if not len(last_times):
        return None
    last_times = np.sort(last_times)[::-1]
    # `last_times[i]` is the watermark if the i users with later events are outliers.
    indices = np.arange(1, int(MAX_OUTLIER_SHARE * len(last_times)) + 1)
    gaps = last_times[indices - 1] - last_times[indices]
    reference_periods = last_times[indices] - last_times.take(indices + REFERENCE_USER_COUNT, mode="clip")
    return int(last_times[indices[gaps > np.maximum(reference_periods, HOUR_MS)].max(initial=0)])
