"""The campaigns as a fold of their records. The result depends on the set of records alone, in any order."""

from collections.abc import Iterable, Iterator

import msgspec

from model.records.record_types import Campaign


class CampaignFold:
    """One thread may add records while others read: the state is replaced, never modified."""

    def __init__(self, records: Iterable[Campaign] = ()) -> None:
        self._records: dict[str, Campaign] = {}
        # The last result of `get_active`, after the records and the times for which it holds.
        self._cache: tuple[dict[str, Campaign], range, tuple[Campaign, ...]] = {}, range(0), ()
        for record in records:
            self.add_record(record)

    def __iter__(self) -> Iterator[Campaign]:
        """The effective record of each campaign, deletions included, by id."""
        return map(self._records.__getitem__, sorted(self._records))

    def add_record(self, record: Campaign) -> bool:
        """Returns whether `record` has become the effective record of its campaign."""
        current = self._records.get(record.campaign_id)
        if current is not None and _get_precedence(record) <= _get_precedence(current):
            return False
        self._records = self._records | {record.campaign_id: record}
        return True

    def get_record(self, campaign_id: str) -> Campaign | None:
        """The effective record, which may be a deletion."""
        return self._records.get(campaign_id)

    def get_active(self, time_ms: int) -> tuple[Campaign, ...]:
        """The campaigns whose period holds `time_ms`, by id. Compare two results to detect a change or a boundary."""
        records, (cached_records, period, active) = self._records, self._cache
        if records is not cached_records or time_ms not in period:
            campaigns = [record for _, record in sorted(records.items()) if not record.deleted]
            active = tuple(
                campaign
                for campaign in campaigns
                if (campaign.start or 0) <= time_ms and (campaign.end is None or time_ms < campaign.end)
            )
            boundaries = [time for campaign in campaigns for time in (campaign.start, campaign.end) if time is not None]
            period = range(
                max((time for time in boundaries if time <= time_ms), default=0),
                min((time for time in boundaries if time > time_ms), default=2**62),
            )
            self._cache = records, period, active
        return active


def _get_precedence(record: Campaign) -> tuple[int, int, bool, bytes]:
    """A deletion wins a tie. The content breaks any other, so that every worker selects the same record."""
    return record.version or 0, record.ts or 0, bool(record.deleted), msgspec.json.encode(record, order="sorted")
