"""Commands give the same output from an S3-compatible server as from the first release's local directories."""

import pytest

from tests.fixtures.bundles import RELEASE_BUNDLE
from tests.fixtures.object_store import upload_tree
from tests.support.cli import run_tripcast

RELEASE_DIRECTORY = RELEASE_BUNDLE.parents[1]


@pytest.mark.parametrize(
    "arguments",
    [
        ("recommend", "--requests", RELEASE_DIRECTORY / "requests.jsonl", "--out", "out.jsonl"),
        ("rate", "--pairs", RELEASE_DIRECTORY / "pairs.jsonl", "--out", "out.jsonl"),
        ("models", "list"),
        ("models", "arms"),
    ],
    ids=["recommend", "rate", "list", "arms"],
)
def test_a_command_gives_the_same_output(store_url, tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    for name in ("models", "archive"):
        upload_tree(RELEASE_DIRECTORY / name, store_url / name)
    (output_file := tmp_path / "out.jsonl").touch()
    outputs = []
    for root in (RELEASE_DIRECTORY, store_url):
        result = run_tripcast(*arguments, TRIPCAST_MODELS=f"{root}/models", TRIPCAST_DATA=f"{root}/archive")
        assert result.exit_code == 0 and result.stdout
        outputs.append((result.stdout, output_file.read_text()))
        output_file.write_text("")
    assert outputs[0] == outputs[1]
