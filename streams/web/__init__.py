"""The worker's HTTP server: health probes, metrics, the API and the dashboard."""
