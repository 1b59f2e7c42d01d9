"""`tripcast models`: list, compare and manage the models in the registry."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from model.errors import UserError
from tripcast.commands import Config, Data, Models
from tripcast.terminal import print_table

if TYPE_CHECKING:
    from model.artifacts.registry import Registry

app = typer.Typer()
models_app = typer.Typer(
    help="List, compare, promote, roll back and prune models; run a challenger.", no_args_is_help=True
)
app.add_typer(models_app, name="models")

HEADLINE_METRICS = (
    "never_open_ndcg",
    "open_ndcg",
    "place_ndcg",
    "hotel_rmse_model",
)  # keys of a manifest's `validation`
Version = Annotated[str, typer.Argument(help="A version, as `models list` shows it.")]


def _open_registry(config: Path | None, models: str | None) -> Registry:
    from model.artifacts.registry import Registry
    from tripcast.settings import load_settings

    models_directory = load_settings(config, models=models).models
    if not models_directory.is_dir():
        raise UserError(f"there is no models directory {models_directory}; `tripcast retrain` creates it")
    return Registry(models_directory)


@models_app.command("list")
def list_models(models: Models = None, config: Config = None) -> None:
    """Show the stored models, newest first."""
    from offline.evaluation.reports.sections import format_timestamp

    registry = _open_registry(config, models)
    pointer = registry.read_pointer()
    roles = {pointer.live: "live", pointer.challenger: f"challenger for {100 * pointer.share:g}%"}
    rows = [["version", "role", "events up to", "validation"]]
    for version in reversed(registry.list_versions()):
        try:
            manifest = registry.read_manifest(version)
            metrics_text = " ".join(
                f"{name}={value:.4g}" for name, value in manifest.validation.items() if name in HEADLINE_METRICS
            )
            rows.append([version, roles.get(version, ""), format_timestamp(manifest.trained_until), metrics_text])
        except UserError as error:
            rows.append([version, roles.get(version, ""), "", str(error)])
    print_table(rows)


@models_app.command()
def compare(
    version: Version,
    against: Annotated[str | None, typer.Argument(help="The other version. If unset, the live one.")] = None,
    data: Data = None,
    models: Models = None,
    config: Config = None,
) -> None:
    """Score two models on the cases in a data directory that neither was trained on."""
    from offline.data.data_directory import DataDirectory
    from offline.data.runs import ShardedRun
    from offline.nightly.comparison import compare_on_unseen_cases
    from tripcast.settings import load_settings

    settings, registry = load_settings(config, data=data), _open_registry(config, models)
    new_bundle = registry.load_bundle(version)
    old_bundle = registry.load_bundle(against) if against else registry.load_live_bundle()
    run = ShardedRun("compare", DataDirectory(settings.data, settings.sources), settings.categories, settings.execution)
    with run.open_log(lambda _: None) as log:
        comparisons = compare_on_unseen_cases(new_bundle, old_bundle, log, settings.nightly.max_cases, settings.rules)
    rows = [["NDCG@10", "cases", new_bundle.version, old_bundle.version, "difference [95% interval]"]]
    for comparison in comparisons:
        scores = f"{comparison.new_ndcg:.4f}", f"{comparison.old_ndcg:.4f}", f"{comparison.difference:+.4f}"
        rows.append([comparison.kind, f"{comparison.case_count:,}", *scores])
    print_table(rows)


@models_app.command()
def promote(version: Version, models: Models = None, config: Config = None) -> None:
    """Make a stored model the live one."""
    _open_registry(config, models).promote_version(version)
    print(f"{version} is live")


@models_app.command()
def rollback(models: Models = None, config: Config = None) -> None:
    """Restore the previous live model."""
    print(f"{_open_registry(config, models).rollback()} is live")


@models_app.command()
def prune(
    keep: Annotated[int | None, typer.Option(min=1, help="Newest models to keep. If unset, nightly.keep.")] = None,
    models: Models = None,
    config: Config = None,
) -> None:
    """Delete old models. The live one, the challenger and the rollback target are always kept."""
    from tripcast.settings import load_settings

    removed_versions = _open_registry(config, models).prune_versions(
        load_settings(config, nightly={"keep": keep}).nightly.keep
    )
    print(f"deleted {', '.join(removed_versions) or 'nothing'}")


@models_app.command()
def challenge(
    version: Version,
    share: Annotated[float, typer.Option(help="Share of users that it serves, above 0 and below 1.")] = 0.1,
    models: Models = None,
    config: Config = None,
) -> None:
    """Serve a stored model to a share of users, as an A/B test against the live one."""
    _open_registry(config, models).set_challenger(version, share)
    print(f"{version} serves {100 * share:g}% of users")


@models_app.command()
def end_challenge(models: Models = None, config: Config = None) -> None:
    """End the A/B test, and serve the live model to every user."""
    _open_registry(config, models).clear_challenger()
    print("the live model serves every user")


@models_app.command()
def arms(data: Data = None, models: Models = None, config: Config = None) -> None:
    """Compare the outcomes of the challenger's and the live model's A/B test arms, from the archive."""
    from offline.data.data_directory import DataDirectory
    from offline.evaluation.reports.sections import format_timestamp
    from offline.nightly.ab_test import compare_arms
    from tripcast.settings import load_settings

    pointer = _open_registry(config, models).read_pointer()
    settings = load_settings(config, data=data)
    live_counts, challenger_counts, metrics = compare_arms(DataDirectory(settings.data, settings.sources), pointer)
    print(f"Challenger {pointer.challenger}, since {format_timestamp(pointer.since)}. Brackets hold 95% intervals.\n")
    counts = zip(("users", "lists", "lists made by the challenger"), live_counts, challenger_counts, strict=True)
    rows = [["", "live", "challenger", "difference"]]
    rows += [[name, f"{live_count:,}", f"{challenger_count:,}", ""] for name, live_count, challenger_count in counts]
    rows += [
        [name, f"{metric.live:.4f}", f"{metric.challenger:.4f}", f"{metric.difference:+.4f}"]
        for name, metric in metrics.items()
    ]
    print_table(rows)
