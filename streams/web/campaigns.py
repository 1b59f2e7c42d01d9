"""The handlers for campaigns and placements. A handler's name is its operationId, and its docstring its summary."""

import asyncio
from contextlib import suppress
from typing import Any, Literal

import msgspec
from aiohttp import web

from model.records.record_types import Campaign, Request
from streams.web.backend import Backend
from streams.web.messages import HttpError, build_json_response, decode_fields, get_time_ms, read_object

APPLY_TIMEOUT_S, APPLY_POLL_INTERVAL_S = 5, 0.02


class CampaignReport(msgspec.Struct):
    """A campaign's effective record, and its state at the current time."""

    state: Literal["scheduled", "active", "ended"]
    campaign: Campaign


class PlacementReport(msgspec.Struct):
    """A placement's settings, in which the values of `rules` replace the unset ones."""

    name: str
    k: int
    max_per_place: int
    max_per_topic: int
    fields: list[str]
    campaigns: bool | list[str]
    push: bool
    filter: dict[str, Any] | None = None


class CampaignHandlers:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    async def get_placements(self, request: web.Request) -> web.Response:
        """The placements in the responding worker's settings."""
        engine = self._backend.get_engine()
        defaults = engine.rules.model_dump(include={"k", "max_per_place", "max_per_topic"})
        return build_json_response(
            [
                PlacementReport(name, **defaults | placement.model_dump(exclude_none=True))
                for name, placement in engine.placements.items()
            ]
        )

    async def get_campaigns(self, request: web.Request) -> web.Response:
        """Every campaign that is not deleted, by id."""
        records = self._backend.get_engine().campaigns
        return build_json_response([self._build_report(record) for record in records if not record.deleted])

    async def get_campaign(self, request: web.Request) -> web.Response:
        """One campaign."""
        return build_json_response(self._build_report(self._get_record(request, allow_deleted=False)))

    async def put_campaign(self, request: web.Request) -> web.Response:
        """Create or replace a campaign. Without `version` and `ts`, the record supersedes the current one."""
        campaign_id, fields = request.match_info["campaign_id"], await read_object(request)
        record = self._decode_record(campaign_id, fields)
        if record.campaign_id != campaign_id:
            raise HttpError(400, "campaign_id in the body differs from that in the URL")
        engine = self._backend.get_engine()
        for name in record.placements or ():
            engine.check_request(Request("anyone", placement=name))
        return await self._write_record(record)

    async def delete_campaign(self, request: web.Request) -> web.Response:
        """End a campaign, by publishing `deleted: true` to the campaigns topic."""
        campaign_id = self._get_record(request, allow_deleted=True).campaign_id
        return await self._write_record(self._decode_record(campaign_id, {"deleted": True}))

    def _find_record(self, campaign_id: str) -> Campaign | None:
        return self._backend.get_engine().campaigns.get_record(campaign_id)

    def _get_record(self, request: web.Request, allow_deleted: bool) -> Campaign:
        campaign_id = request.match_info["campaign_id"]
        record = self._find_record(campaign_id)
        if record is None or (record.deleted and not allow_deleted):
            raise HttpError(404, f"no campaign {campaign_id[:64]!r}")
        return record

    def _build_report(self, record: Campaign) -> CampaignReport:
        now_ms = get_time_ms()
        if now_ms < (record.start or 0):
            return CampaignReport("scheduled", record)
        return CampaignReport("active" if record.end is None or now_ms < record.end else "ended", record)

    def _decode_record(self, campaign_id: str, fields: dict[str, Any]) -> Campaign:
        """The defaults advance only `ts`, so a producer's next record wins whether it counts versions or times."""
        current = self._find_record(campaign_id)
        version, ts = (current.version, current.ts or 0) if current else (None, 0)
        defaults = {"campaign_id": campaign_id, "version": version, "ts": max(get_time_ms(), ts + 1)}
        return decode_fields("campaigns", defaults | fields)

    async def _write_record(self, record: Campaign) -> web.Response:
        """Waits until this worker has read `record`, so that the client's next write is ordered after it."""
        self._check_not_superseded(record)
        await self._backend.publish_records("campaigns", [record])
        with suppress(TimeoutError):
            async with asyncio.timeout(APPLY_TIMEOUT_S):
                while self._find_record(record.campaign_id) != record:
                    self._check_not_superseded(record)
                    await asyncio.sleep(APPLY_POLL_INTERVAL_S)
        return build_json_response(record, 202)

    def _check_not_superseded(self, record: Campaign) -> None:
        current = self._find_record(record.campaign_id)
        if current and current != record and _get_order(current) >= _get_order(record):
            raise HttpError(
                409,
                f"the campaign's current record, with version {current.version or 0} and ts {current.ts or 0}, "
                "is not older than this one; omit version and ts to replace it",
            )


def _get_order(record: Campaign) -> tuple[int, int]:
    return record.version or 0, record.ts or 0
