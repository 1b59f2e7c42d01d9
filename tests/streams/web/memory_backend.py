"""A Backend with the real engine and profile rows in a dict, so that a test can set states that are rare on Kafka."""

import time

from model.artifacts.registry import ModelPointer
from model.profiles.event_batch import EventBatch
from model.records.record_types import Campaign, Item
from streams.web.backend import ModelStatus, Status, UnavailableError


class MemoryBackend:
    def __init__(self, engine, models_directory):
        self._engine, self.models_directory = engine, models_directory
        self.profile_rows, self.published_records = {}, []
        self.owner_urls, self.peer_urls = {}, []
        self.liveness_error = self.readiness_error = None
        self.model_status = ModelStatus(ModelPointer(live=engine.bundle.version), None)
        self.dead_letters = []
        self.mappers, self.skipped_count = {}, 0

    def count_skipped_records(self, record_count):
        self.skipped_count += record_count

    def get_liveness_error(self):
        return self.liveness_error

    def get_readiness_error(self):
        return self.readiness_error

    def render_metrics(self):
        return b"up 1\n"

    def get_status(self):
        return Status([0], len(self.published_records), 0, 0, len(self.dead_letters), 0, None, None, self.dead_letters)

    def get_model_status(self):
        return self.model_status

    def get_peer_urls(self):
        return self.peer_urls

    def get_owner_url(self, user_id):
        return self.owner_urls.get(user_id)

    def get_engine(self, user_id=None):
        return self._engine

    def get_profile_row(self, user_id):
        if self.readiness_error:
            raise UnavailableError(self.readiness_error)
        return self.profile_rows.get(user_id)

    def recommend(self, request):
        return self._engine.recommend([request.user_id], [self.get_profile_row(request.user_id)], [request])[0]

    async def publish_records(self, stream, records):
        if self.readiness_error:
            raise UnavailableError(self.readiness_error)
        self.published_records += [(stream, record) for record in records]
        batch = EventBatch()
        for record in records:
            if isinstance(record, Campaign):
                self._engine.campaigns.add_record(record)
            elif not isinstance(record, Item):
                batch.add_event(record, int(time.time() * 1000))
        if batch.user_ids:
            update = self._engine.update_profiles(
                batch, [self.profile_rows.get(user_id) for user_id in batch.user_ids], int(time.time())
            )
            self.profile_rows.update(zip(batch.user_ids, update.profiles.profile_batch.to_rows(), strict=True))
