"""Settings from flags, variables and the TOML file, and the documents that list them."""

import functools
import json
import os
import re
from pathlib import Path

import pytest

from model.errors import UserError
from tripcast.settings import Settings, list_setting_names, load_settings

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def config_file(tmp_path, monkeypatch):
    """The default settings file, in an otherwise empty directory and environment."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("TRIPCAST_")]:
        monkeypatch.delenv(name)
    return Path("tripcast.toml")


def test_flags_override_variables_and_variables_override_the_file(config_file, monkeypatch):
    config_file.write_text('broker = "file:1"\ndata = "file"\nmodels = "file"\n[rules]\nk = 1\nbooked_days = 1\n')
    for name, value in {"BROKER": "variable:1", "DATA": "variable", "MODELS": "", "RULES__K": "2"}.items():
        monkeypatch.setenv(f"TRIPCAST_{name}", value)
    settings = load_settings(None, broker="flag:1", data=None, rules={"k": None, "max_per_place": 3})
    assert (settings.broker, settings.data, settings.models) == ("flag:1", Path("variable"), Path("file"))
    assert (settings.rules.k, settings.rules.booked_days, settings.rules.max_per_place) == (2, 1, 3)


def test_only_one_file_is_read(config_file, monkeypatch):
    config_file.write_text('data = "default"\nmodels = "default"')
    Path("named.toml").write_text('data = "named"')
    Path("flag.toml").write_bytes(b'\xef\xbb\xbfdata = "flag"\r\n')
    monkeypatch.setenv("TRIPCAST_CONFIG", "named.toml")
    assert (load_settings().data, load_settings().models) == (Path("named"), Path("models"))
    assert load_settings(Path("flag.toml")).data == Path("flag")


def test_categories_are_text_however_they_are_given(config_file, monkeypatch):
    config_file.write_text('categories = [7, "007"]')
    assert load_settings().categories == ("7", "007")
    monkeypatch.setenv("TRIPCAST_CATEGORIES", "ski gear, 007")
    assert load_settings().categories == ("ski gear", "007")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('brocker = "a:1"', "tripcast.toml: brocker is not a setting; did you mean broker?"),
        ("[rules]\nmax_per_plase = 1", "rules.max_per_plase is not a setting; did you mean rules.max_per_place?"),
        ("[rule]\nk = 1", "rule is not a setting; did you mean rules?"),
        ('[kafka]\nbroker = "a:1"', "kafka.broker is not a setting; did you mean broker?"),
        ('_env_file = ".env"', "_env_file is not a setting"),
        ("[rules]\nk = 0", "tripcast.toml: setting rules.k: Input should be greater than or equal to 1"),
        ('[sources.a]\nstream = "travel"\ntopc = "t"', "sources.a.topc is not a setting; did you mean topic?"),
        ('[sources.a]\nstream = "travel"\nfields.ts = "at"', "setting sources.a.fields.ts: each path in 'at' must"),
        ("rules = 3", "tripcast.toml: setting rules: "),
        ("broker = kafka:9092", "tripcast.toml is not valid TOML: Invalid value (at line 1"),
    ],
)
def test_an_error_in_the_file_is_reported_with_its_cause(config_file, text, message):
    config_file.write_text(text)
    with pytest.raises(UserError, match=re.escape(message)):
        load_settings(None, rules={"k": None})


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("TRIPCAST_BROCKER", "TRIPCAST_BROCKER is not a setting; did you mean TRIPCAST_BROKER?"),
        ("TRIPCAST_HTTP_PORT", "did you mean TRIPCAST_HTTP__PORT?"),
        ("TRIPCAST_HTTP__PORT", "TRIPCAST_HTTP__PORT: setting http.port: Input should be a valid integer"),
        ("TRIPCAST_CONFIG", "there is no settings file x"),
    ],
)
def test_an_error_in_a_variable_is_reported_with_its_cause(monkeypatch, name, message):
    monkeypatch.setenv(name, "x")
    with pytest.raises(UserError, match=re.escape(message)):
        load_settings()


@pytest.mark.parametrize("name", ["HTTP__TOKEN", "KAFKA__PASSWORD", "KAFKA__PASWORD"])
def test_an_error_never_contains_a_secret(monkeypatch, name):
    monkeypatch.setenv(f"TRIPCAST_{name}", "hunter2")
    with pytest.raises(UserError) as error:
        load_settings()
    assert "hunter2" not in str(error.value)


def test_a_secret_that_looks_like_a_number_stays_text(monkeypatch):
    monkeypatch.setenv("TRIPCAST_HTTP__TOKEN", "00123456789012345678")
    assert load_settings().http.token.get_secret_value() == "00123456789012345678"


def test_the_example_file_lists_every_setting_at_its_default():
    example = ROOT / "tripcast.example.toml"
    assert load_settings(example) == Settings()
    listed, section = [], ""
    for header, key in re.findall(r"^(?:\[(\w+)\]|(?:# )?(\w+) = )", example.read_text(), re.MULTILINE):
        section = f"{header}." if header else section
        listed += [section + key] if key else []
    assert listed == list(list_setting_names())


def test_the_settings_page_gives_every_setting_and_its_default():
    rows = re.findall(r"^\| `([\w.]+)` \| (.+?) \| .+ \|$", (ROOT / "docs/settings.md").read_text(), re.MULTILINE)
    defaults = {name: functools.reduce(getattr, name.split("."), Settings()) for name in list_setting_names()}
    assert dict(rows) == {
        name: "unset" if value is None else f"`{json.dumps(value, default=str)}`" for name, value in defaults.items()
    }


def test_the_settings_page_and_the_example_file_have_each_setting_description():
    page, example = (ROOT / "docs/settings.md").read_text(), (ROOT / "tripcast.example.toml").read_text()
    for name in list_setting_names():
        *section_names, key = name.split(".")
        section = functools.reduce(getattr, section_names, Settings())
        if description := type(section).model_fields[key].description:
            assert re.search(rf"^\| `{name}` \| .+ \| {re.escape(description)} \|$", page, re.MULTILINE), name
            assert re.search(rf"^# {re.escape(description)}\n(# )?{key} = ", example, re.MULTILINE), name


def test_placements_are_validated_and_a_variable_replaces_a_whole_filter(config_file, monkeypatch):
    config_file.write_text(
        '[placements.home]\n[placements.email]\nk = 3\nfilter = {field = "departs", lt = 2027-03-01}'
    )
    placements = load_settings().placements
    assert list(placements) == ["home", "email"] and placements["email"].filter["lt"] == "2027-03-01"
    monkeypatch.setenv("TRIPCAST_PLACEMENTS", '{"email": {"filter": {"field": "stars", "gte": 4}}}')
    email = load_settings().placements["email"]
    assert (email.k, email.filter) == (3, {"field": "stars", "gte": 4})
    for text, message in {
        "feilds = []": "placements.home.feilds is not a setting; did you mean fields?",
        "filter = {not = {field = 1}}": "setting placements.home.filter: filter.not.field must be a string",
    }.items():
        config_file.write_text(f"[placements.home]\n{text}")
        with pytest.raises(UserError, match=re.escape(message)):
            load_settings()
