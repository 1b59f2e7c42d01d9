"""`tripcast evaluate`: recommendation quality on a data directory, compared with other methods."""

from pathlib import Path
from typing import Annotated

import typer

from model.errors import UserError
from tripcast.commands import Config, Data, Jobs, Ray, WorkDirectory
from tripcast.terminal import make_progress_printer, print_table

app = typer.Typer()

METHODS_HELP = (
    "Comma-separated: all, baselines, ablations, or any of tripcast, lhrm, lhrm-paper, random, popularity, "
    "cell-popularity, regional, own-trips, max-coverage, spectral, llae, als, no-location, no-shopping, "
    "no-user-group, no-item-group, no-attention, hotels."
)


@app.command()
def evaluate(
    data: Data = None,
    out: Annotated[Path, typer.Option(help="Directory for report.json and report.html.")] = Path("evaluation"),
    methods: Annotated[str, typer.Option(help=METHODS_HELP)] = "all",
    k: Annotated[int, typer.Option(min=1, max=50, help="Items in a list.")] = 10,
    train_share: Annotated[float, typer.Option(help="Share of the travel events to train on.")] = 0.7,
    max_cases: Annotated[
        int, typer.Option(min=1, help="Maximum cases per user group; larger groups are sampled.")
    ] = 5000,
    validation: Annotated[
        bool, typer.Option("--validation", help="Drop the test period and split the rest again: for tuning settings.")
    ] = False,
    quick: Annotated[bool, typer.Option("--quick", help="Do not tune the other methods.")] = False,
    html: Annotated[bool, typer.Option(help="Write the HTML report too.")] = True,
    jobs: Jobs = None,
    ray: Ray = None,
    work_directory: WorkDirectory = None,
    config: Config = None,
) -> None:
    """Evaluate recommendations on a held-out later period, against baselines and ablations."""
    from model.storage.locations import parse_local_path
    from offline.data.data_directory import DataDirectory
    from offline.data.runs import ShardedRun
    from offline.evaluation import extras, run
    from offline.evaluation.plan import EvaluationPlan, resolve_methods
    from offline.evaluation.reports import tables
    from offline.evaluation.travel import find_holdout_start
    from tripcast.settings import load_settings

    if not 0 < train_share < 1:
        raise UserError(f"--train-share must be above 0 and below 1, not {train_share}")
    settings = load_settings(config, data=data, execution={"jobs": jobs, "ray": ray, "work_directory": work_directory})
    method_names = resolve_methods(method.strip() for method in methods.split(","))
    plan = EvaluationPlan(method_names, k, train_share, max_cases, quick)
    if parse_local_path(out).is_file():
        raise UserError(f"--out must be a directory for the two reports, but {out} is a file")
    if html:
        extras.require_modules("matplotlib", "jinja2", alternative="pass --no-html")
    progress = make_progress_printer()
    progress(f"reading {settings.data}")
    directory, dataset_name = DataDirectory(settings.data, settings.sources), settings.data.resolve().name
    with ShardedRun("evaluate", directory, settings.categories, settings.execution).open_log(progress) as log:
        if validation:
            log = log.truncate_at(find_holdout_start(log, train_share))
            dataset_name = f"{dataset_name}, without its test period"
        out.mkdir(parents=True, exist_ok=True)
        results = run.run_evaluation(dataset_name, log, plan, settings.training, settings.rules, progress)
    run.write_json(results, out / "report.json")
    if html:
        from offline.evaluation.reports.page import write_page

        write_page(results, out / "report.html")
    for section in tables.build_summary_sections(results):
        print(f"\n{section.title}\n{section.text}\n")
        if section.table:
            print_table(section.table)
    print(f"\nEvery metric, with its interval, is in {out / ('report.html' if html else 'report.json')}")
