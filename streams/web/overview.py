"""The probe, metrics and status handlers. A handler's name is its operationId, and its docstring its summary."""

import asyncio
from typing import Literal

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from model.artifacts.manifest import Manifest
from model.artifacts.registry import ModelPointer, Registry
from model.errors import UserError
from streams.web.access_control import AccessControl
from streams.web.backend import Backend, ModelStatus, Status, UnavailableError
from streams.web.history import Sample, StatusHistory
from streams.web.messages import Failure, build_json_response
from streams.web.peers import PeerClient
from streams.web.request_metrics import RequestMetrics


class Health(msgspec.Struct):
    """The response of a successful probe."""

    ok: bool


class WorkerReport(msgspec.Struct):
    """One worker. `problem` is null while it is ready; `status` is null if it did not respond.

    `model_problem` is why it does not serve every model that the pointer file names.
    """

    url: str
    problem: str | None
    model: str | None = None
    status: Status | None = None
    history: list[Sample] = []
    model_problem: str | None = None


class ModelReport(msgspec.Struct):
    """One model, on the responding worker. `share` is the fraction of that worker's users that it serves.

    A model that the pointer file names but that is not served is `loading`, or `refused` with the cause in `problem`.
    """

    version: str
    role: Literal["live", "challenger", "loading", "refused", "stored"]
    share: float
    manifest: Manifest | None = None
    problem: str | None = None


class StatusHandlers:
    def __init__(
        self,
        backend: Backend,
        peer_client: PeerClient,
        access_control: AccessControl,
        history: StatusHistory,
        request_metrics: RequestMetrics,
    ) -> None:
        self._backend = backend
        self._peer_client = peer_client
        self._access_control = access_control
        self._history = history
        self._request_metrics = request_metrics

    async def get_live(self, request: web.Request) -> web.Response:
        """The liveness probe. Fails when the worker requires a restart."""
        return self._build_probe_response(request, self._backend.get_liveness_error())

    async def get_ready(self, request: web.Request) -> web.Response:
        """The readiness probe. Fails while the worker has no model, is recovering, or is stalled."""
        return self._build_probe_response(request, self._backend.get_readiness_error())

    def _build_probe_response(self, request: web.Request, error: str | None) -> web.Response:
        if error is None:
            return build_json_response(Health(ok=True))
        # Probes carry no token, and `error` can contain host names and paths.
        raise UnavailableError(
            error if self._access_control.has_token(request) else "unavailable; send the token to see why"
        )

    async def get_metrics(self, request: web.Request) -> web.Response:
        """This worker's metrics, for Prometheus."""
        body = self._backend.render_metrics() + self._request_metrics.render_metrics()
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def get_workers(self, request: web.Request) -> web.Response:
        """Every worker of the group: throughput, lag, delay and recent dead letters."""
        peer_urls = [] if self._peer_client.is_forwarded(request) else self._backend.get_peer_urls()
        return build_json_response(
            [self._build_own_report(), *await asyncio.gather(*map(self._fetch_peer_report, peer_urls))]
        )

    def _build_own_report(self) -> WorkerReport:
        problem, status = self._backend.get_readiness_error(), self._backend.get_status()
        model_status, samples = self._backend.get_model_status(), list(self._history.samples)
        return WorkerReport(
            self._peer_client.own_url, problem, model_status.pointer.live, status, samples, model_status.load_error
        )

    async def _fetch_peer_report(self, peer_url: str) -> WorkerReport:
        try:
            response = await self._peer_client.send_request(peer_url, "GET", "/v1/workers")
        except UnavailableError as error:
            return WorkerReport(peer_url, str(error))
        assert isinstance(response.body, bytes)
        report = msgspec.json.decode(response.body, type=list[WorkerReport] | Failure)
        return WorkerReport(peer_url, report.error) if isinstance(report, Failure) else report[0]

    async def get_models(self, request: web.Request) -> web.Response:
        """The models, their roles on this worker and their validation scores, newest first."""
        registry = Registry(self._backend.models_directory)
        return build_json_response(
            await asyncio.to_thread(_build_model_reports, registry, self._backend.get_model_status())
        )


def _build_model_reports(registry: Registry, status: ModelStatus) -> list[ModelReport]:
    try:
        stored_pointer = registry.read_pointer()
    except UserError, OSError:  # the worker reads the same file, so `status.load_error` has the cause
        stored_pointer = ModelPointer()
    served_pointer = status.pointer
    served_versions = _get_versions(served_pointer)
    pending_versions = _get_versions(stored_pointer) - served_versions
    challenger_share = served_pointer.share if served_pointer.challenger else 0
    reports = []
    for version in sorted({*registry.list_versions(), *served_versions, *pending_versions}, reverse=True):
        if version == served_pointer.live:
            report = ModelReport(version, "live", 1 - challenger_share)
            report.problem = None if pending_versions else status.load_error
        elif version == served_pointer.challenger:
            report = ModelReport(version, "challenger", challenger_share)
        elif version in pending_versions:
            report = ModelReport(version, "refused" if status.load_error else "loading", 0, problem=status.load_error)
        else:
            report = ModelReport(version, "stored", 0)
        try:
            report.manifest = registry.read_manifest(version)
        except UserError as error:
            report.problem = report.problem or str(error)
        reports.append(report)
    return reports


def _get_versions(pointer: ModelPointer) -> set[str]:
    return {version for version in (pointer.live, pointer.challenger) if version}
