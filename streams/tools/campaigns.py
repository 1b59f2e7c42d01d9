"""Reads and changes the campaigns topic."""

import time
from collections.abc import Sequence
from contextlib import suppress

from model.errors import UserError
from model.records.campaign_fold import CampaignFold
from model.records.record_types import Campaign, InvalidRecordError
from streams.decoding.messages import decode_campaign
from streams.kafka.clients import Cluster
from streams.kafka.topics import get_stream_partition_counts
from streams.settings import TopicSettings
from streams.tools.tail import read_topic_batches


def read_campaigns(cluster: Cluster, topics: TopicSettings) -> CampaignFold:
    """The campaigns as a worker that has caught up has them."""
    get_stream_partition_counts(cluster, topics, required=["campaigns"])
    fold, now_ms = CampaignFold(), time.time_ns() // 1_000_000
    for messages in read_topic_batches(cluster, topics.get_name("campaigns")):
        for message in messages:
            with suppress(InvalidRecordError):  # workers send it to the dead-letter topic
                fold.add_record(decode_campaign(message, now_ms))
    return fold


def apply_campaigns(cluster: Cluster, topics: TopicSettings, records: Sequence[Campaign]) -> dict[str, bool]:
    """Publish the effective ones of `records`, and return by campaign id whether each was a change.

    If the topic has a record that takes precedence over one of them, raise and publish nothing.
    """
    fold, is_changed = read_campaigns(cluster, topics), {}
    effective_records = list(CampaignFold(records))
    for record in effective_records:
        current = fold.get_record(record.campaign_id)
        # With the same version and ts, the content would decide the precedence.
        if current is not None and current != record and _get_order(record) <= _get_order(current):
            raise UserError(
                f"nothing was applied: campaign {record.campaign_id!r} is{' deleted' * bool(current.deleted)} at"
                f" version {current.version or 0} and ts {current.ts or 0}; give it a higher version or a later ts"
            )
        is_changed[record.campaign_id] = current != record
    _publish_records(cluster, topics, [record for record in effective_records if is_changed[record.campaign_id]])
    return is_changed


def delete_campaign(cluster: Cluster, topics: TopicSettings, campaign_id: str) -> None:
    current = read_campaigns(cluster, topics).get_record(campaign_id)
    if current is None:
        raise UserError(f"there is no campaign {campaign_id!r}")
    if not current.deleted:
        # A deletion wins a tie, so the campaign's next version number stays available.
        deletion = Campaign(campaign_id, current.version or 0, deleted=True)
        deletion.ts = current.ts
        _publish_records(cluster, topics, [deletion])


def _get_order(record: Campaign) -> tuple[int, int, bool]:
    return record.version or 0, record.ts or 0, bool(record.deleted)


def _publish_records(cluster: Cluster, topics: TopicSettings, records: Sequence[Campaign]) -> None:
    from streams.kafka.sender import build_message, open_sender  # imports numba, which listing does not need

    with open_sender(cluster, topics) as sender:
        sender.send_messages(list(map(build_message, records)))
