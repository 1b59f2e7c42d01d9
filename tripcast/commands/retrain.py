"""`tripcast retrain`: from a data directory, or from Kafka, to a live model."""

from contextlib import suppress
from datetime import timedelta
from typing import Annotated

import typer

from model.errors import UserError
from tripcast.commands import Broker, Config, Data, Jobs, Models, Ray, WorkDirectory
from tripcast.terminal import make_progress_printer

app = typer.Typer()

# 1 is a crash and 2 invalid input, as for every command.
EXIT_REFUSED, EXIT_BUSY = 3, 4
# New events would invalidate an interrupted run's checkpoints, so a run this soon after it does not archive.
RESUME_PERIOD = timedelta(hours=6)


@app.command()
def retrain(
    data: Data = None,
    models: Models = None,
    broker: Broker = None,
    archive: Annotated[bool, typer.Option("--archive", help="Archive the topics first. --broker implies it.")] = False,
    check: Annotated[
        bool | None,
        typer.Option(help="Publish only a model that is no worse than the live one. On when archiving."),
    ] = None,
    promote: Annotated[bool, typer.Option(help="Make the new model live, rather than only store it.")] = True,
    quiet: Annotated[bool, typer.Option("--quiet", help="Show no progress, only the summary line.")] = False,
    jobs: Jobs = None,
    ray: Ray = None,
    work_directory: WorkDirectory = None,
    config: Config = None,
) -> None:
    """Train a model and publish it.

    Exits with 0 if it published or is waiting for new cases, 2 on an error, 3 if the new model was refused as
    worse, and 4 if another retrain is running.
    """
    from model.artifacts.bundle import Bundle
    from model.artifacts.registry import Registry, RetrainRunningError
    from offline.data.data_directory import DataDirectory
    from offline.data.runs import ShardedRun, has_unfinished_run
    from offline.data.sharded_log import ShardedLog
    from offline.nightly.publishing import Publisher
    from tripcast.settings import load_settings

    settings = load_settings(
        config,
        data=data,
        models=models,
        broker=broker,
        execution={"jobs": jobs, "ray": ray, "work_directory": work_directory},
    )
    archive = archive or broker is not None
    check = archive if check is None else check
    progress, registry = make_progress_printer(quiet), Registry(settings.models)

    def train_model(log: ShardedLog) -> Bundle:
        from offline.training import pipeline  # torch is slow to import, and a run without new cases does not need it

        return pipeline.train_model(log, settings.training)

    def expect_training(log: ShardedLog) -> None:
        from offline.training import pipeline

        pipeline.expect_training(log, settings.training)

    def plan_run() -> ShardedRun:
        resume_key = repr((settings.training, check and (registry.read_pointer().live, settings.nightly)))
        directory = DataDirectory(settings.data, settings.sources)
        return ShardedRun("retrain", directory, settings.categories, settings.execution, settings.models, resume_key)

    def was_interrupted_recently() -> bool:
        with suppress(UserError):  # an error in the data, which is reported below, must not prevent archiving
            is_unfinished = has_unfinished_run("retrain", settings.data, settings.execution, settings.models)
            return is_unfinished and plan_run().was_interrupted_within(RESUME_PERIOD)
        return False

    try:
        with registry.lock_retraining():
            if archive and not was_interrupted_recently():
                from streams.archive.copying import archive_topics as copy_topics
                from streams.kafka.clients import Cluster

                progress(f"archiving the topics into {settings.data}")
                cluster = Cluster(settings.broker, settings.kafka)
                sources = settings.build_source_set()
                result = copy_topics(cluster, settings.topics, settings.data, settings.archive, source_set=sources)
                progress(result.format_summary())
            progress(f"reading {settings.data}")
            with plan_run().open_log(progress) as log:
                publisher = Publisher(
                    registry, train_model, settings.rules, settings.nightly, progress, promote, expect_training
                )
                outcome = publisher.retrain_with_check(log) if check else publisher.retrain_without_check(log)
                log.runner.progress.report_totals()
    except RetrainRunningError as error:
        print(f"busy: {error}")
        raise typer.Exit(EXIT_BUSY) from None
    print(outcome)
    if outcome.verdict == "refused":
        raise typer.Exit(EXIT_REFUSED)
