"""The campaigns that a worker has read, and the copies that protect their effective records from compaction."""

from itertools import islice
from weakref import WeakSet

from model.records.campaign_fold import CampaignFold
from model.records.codec import encode_record
from model.records.record_types import Campaign
from streams.decoding.messages import build_campaign_copy_key, decode_campaign
from streams.kafka.record_batches import Message
from streams.worker.kafka_adapter import ConsumerRecord


class CampaignState:
    """Compaction keeps the last message of a key, which may be an older version, an invalid record or a tombstone.

    So a worker copies each effective record to a key that only workers write. A zombie worker may overwrite that with
    an older version, which the other workers then read, and replace.
    """

    def __init__(self) -> None:
        self.fold = CampaignFold()
        self._attached_folds: WeakSet[CampaignFold] = WeakSet()
        self._unsaved_records: dict[bytes, Campaign] = {}  # by the key of the copy

    def attach_fold(self, fold: CampaignFold) -> None:
        """Keep `fold` equal to this one. Engines cannot share a fold, because each is warmed up in another thread."""
        self._attached_folds.add(fold)
        for record in self.fold:
            fold.add_record(record)

    def apply_message(self, message: ConsumerRecord, now_ms: int) -> None:
        """Raises InvalidRecordError if `message`, of the campaigns topic, is invalid."""
        record = decode_campaign(message, now_ms)
        is_new, key = self.fold.add_record(record), build_campaign_copy_key(record.campaign_id)
        for fold in self._attached_folds:
            fold.add_record(record)
        effective_record = self.fold.get_record(record.campaign_id) or record
        if message.key == key and record == effective_record:
            self._unsaved_records.pop(key, None)
        elif message.key == key or is_new:
            self._unsaved_records[key] = effective_record

    def get_pending_messages(self, limit: int) -> list[Message]:
        return [(key, encode_record(record)) for key, record in islice(self._unsaved_records.items(), limit)]

    def mark_saved(self, messages: list[Message]) -> None:
        """A record that arrived while `messages` were being sent stays pending."""
        for key, value in messages:
            if key in self._unsaved_records and encode_record(self._unsaved_records[key]) == value:
                del self._unsaved_records[key]
