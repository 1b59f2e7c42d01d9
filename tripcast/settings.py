"""Every setting, from flags, TRIPCAST_* variables and one TOML file, in that order of precedence."""

import difflib
import os
import tomllib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, PlainSerializer, PlainValidator, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsError

from model.errors import UserError
from model.mapping.settings import SourceName, SourceSettings
from model.settings import Placement, PlacementName, Rules
from model.storage.locations import Location, parse_local_path, parse_location
from model.storage.store_url import StoreUrl
from offline.settings import ExecutionSettings, NightlySettings, TrainingSettings
from streams.settings import (
    ArchiveSettings,
    HttpSettings,
    KafkaSettings,
    SchemaRegistrySettings,
    TopicSettings,
    WorkerSettings,
)

if TYPE_CHECKING:
    from streams.decoding.sources import SourceSet

VARIABLE_PREFIX = "TRIPCAST_"
CONFIG_VARIABLE = "TRIPCAST_CONFIG"
DEFAULT_CONFIG = Path("tripcast.toml")
_NAMED_SECTIONS: dict[str, type[BaseModel]] = {"sources": SourceSettings, "placements": Placement}


def _parse_category_ids(value: object) -> object:
    """Category ids are strings, but TOML may give integers, and an environment variable gives comma-separated text."""
    if isinstance(value, str):
        return [part for piece in value.strip("[]").split(",") if (part := piece.strip(" '\""))] or None
    if isinstance(value, list):
        return [str(part) if type(part) is int else part for part in value] or None
    return value


def _build_path_validator(parse: Callable[[Any], Location]) -> PlainValidator:
    def validate_path(value: object) -> Location:
        if not isinstance(value, str | Path | StoreUrl):
            raise ValueError("Input is not a valid path")
        try:
            return parse(value)
        except UserError as error:
            raise ValueError(str(error)) from None

    return PlainValidator(validate_path, json_schema_input_type=str)


_AS_TEXT = PlainSerializer(str, when_used="json")
_Location = Annotated[Location, NoDecode, _build_path_validator(parse_location), _AS_TEXT]
_LocalPath = Annotated[Path, _build_path_validator(parse_local_path), _AS_TEXT]


class Settings(BaseSettings, extra="forbid", frozen=True, env_prefix=VARIABLE_PREFIX, env_nested_delimiter="__"):
    broker: str = Field("localhost:9092", description="Kafka bootstrap servers: HOST:PORT, or a comma-separated list.")
    models: _Location = Field(
        Path("models"), description="Directory of model bundles, or its s3://, gs:// or az:// URL."
    )
    state: _LocalPath = Field(Path("state"), description="Directory of one worker's RocksDB tables.")
    data: _Location = Field(Path("data"), description="Data directory, or its s3://, gs:// or az:// URL.")
    categories: Annotated[tuple[str, ...] | None, NoDecode, BeforeValidator(_parse_category_ids)] = Field(
        None, description="Travel-related shopping categories. If unset, training learns them."
    )
    sources: dict[SourceName, SourceSettings] = Field({}, description="Mappings of producers' own topics and files.")
    placements: dict[PlacementName, Placement] = Field({}, description="Named presets of requests.")
    kafka: KafkaSettings = Field(default_factory=KafkaSettings)
    schema_registry: SchemaRegistrySettings = Field(default_factory=SchemaRegistrySettings)
    topics: TopicSettings = Field(default_factory=TopicSettings)
    worker: WorkerSettings = Field(default_factory=WorkerSettings)
    http: HttpSettings = Field(default_factory=HttpSettings)
    rules: Rules = Field(default_factory=Rules)
    training: TrainingSettings = Field(default_factory=TrainingSettings)
    execution: ExecutionSettings = Field(default_factory=ExecutionSettings)
    archive: ArchiveSettings = Field(default_factory=ArchiveSettings)
    nightly: NightlySettings = Field(default_factory=NightlySettings)

    def build_source_set(self) -> SourceSet:
        from streams.decoding.sources import SourceSet

        return SourceSet(self.sources, self.topics, self.schema_registry)

    @classmethod
    def settings_customise_sources(cls, settings_cls: type[BaseSettings], **sources: Any) -> tuple[Any, ...]:  # type: ignore[override]
        # load_settings layers the sources itself, so that an error can say which one a value came from.
        return (sources["init_settings"],)


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """`flags` that are None were not given. A section's flags are passed as a dict: `http={"port": 8750}`."""
    config = config or _find_default_config()
    layers = {
        str(config): _read_toml(config) if config else {},
        "variable": _read_environment(),
        "flag": _merge_layers({}, flags),
    }
    merged: dict[str, Any] = {}
    for layer in layers.values():
        merged = _merge_layers(merged, layer)
    try:
        return Settings(**merged)
    except ValidationError as error:
        raise UserError(_format_validation_error(error, layers)) from None


def list_setting_names(section: type[BaseModel] = Settings) -> Iterator[str]:
    """Dotted names, such as `http.port`."""
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from (f"{name}.{nested_name}" for nested_name in list_setting_names(field.annotation))
        else:
            yield name


def get_variable_name(name: str) -> str:
    return VARIABLE_PREFIX + name.replace(".", "__").upper()


def _find_default_config() -> Path | None:
    if configured_path := os.environ.get(CONFIG_VARIABLE):
        return Path(configured_path)
    return DEFAULT_CONFIG if DEFAULT_CONFIG.is_file() else None


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise UserError(f"there is no settings file {path}") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text; save it again as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UserError(f"{path} is not valid TOML: {error}") from None
    # Checked here because BaseSettings would treat keys such as _env_file as its own constructor options.
    for key in table.keys() - Settings.model_fields.keys():
        raise UserError(f"{path}: {_format_unknown_setting(key)}")
    return table


def _read_environment() -> dict[str, Any]:
    known_names = [*map(get_variable_name, list_setting_names()), CONFIG_VARIABLE]
    for name in os.environ:
        if name.upper().startswith(VARIABLE_PREFIX) and name.upper() not in known_names:
            raise UserError(f"{name} is not a setting{_format_suggestion(name.upper(), known_names)}")
    try:
        # An empty variable is unset, because that is what `NAME=${NAME}` gives in a compose file.
        return EnvSettingsSource(Settings, env_ignore_empty=True)()
    except SettingsError as error:
        raise UserError(f"a {VARIABLE_PREFIX}* variable that holds a list or table must be JSON: {error}") from None


def _merge_layers(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in overrides.items():
        if isinstance(value, Mapping):
            # A placement's filter is one value: a merge of two is not a filter.
            base_section = base[key] if key != "filter" and isinstance(base.get(key), Mapping) else {}
            if (section := _merge_layers(base_section, value)) or not value:  # an empty table defines a placement
                merged[key] = section
        elif value is not None:
            merged[key] = value
    return merged


def _format_validation_error(error: ValidationError, layers: Mapping[str, Mapping[str, Any]]) -> str:
    """The first validation error and the layer that set the value. Values are omitted, because some are secrets."""
    first_error = error.errors()[0]
    path = [str(part) for part in first_error["loc"][:2]]
    if path[0] in _NAMED_SECTIONS:
        return _format_named_section_error(first_error)
    if path[0] in list_setting_names():
        path = path[:1]
    name = ".".join(path)
    source = next((source for source, layer in reversed(list(layers.items())) if _has_value(layer, path)), "flag")
    source_prefix = {
        "flag": "",
        "variable": f"{get_variable_name(name)}: " if name in list_setting_names() else "",
    }.get(source, f"{source}: ")
    if first_error["type"] == "extra_forbidden":
        return source_prefix + _format_unknown_setting(name)
    return f"{source_prefix}setting {name}: {first_error['msg'].removeprefix('Value error, ')}"


def _format_named_section_error(error: Mapping[str, Any]) -> str:
    name = ".".join(str(part) for part in error["loc"] if part != "[key]")
    if error["type"] == "extra_forbidden":
        known_names = list(_NAMED_SECTIONS[error["loc"][0]].model_fields)
        return f"{name} is not a setting{_format_suggestion(error['loc'][-1], known_names)}"
    return f"setting {name}: {error['msg'].removeprefix('Value error, ')}"


def _has_value(layer: Any, path: list[str]) -> bool:
    for key in path:
        layer = layer.get(key) if isinstance(layer, Mapping) else None
    return layer is not None and layer != {}


def _format_unknown_setting(name: str) -> str:
    names = [*list_setting_names(), *Settings.model_fields]
    same_key_names = [known_name for known_name in names if known_name.rpartition(".")[2] == name.rpartition(".")[2]]
    return f"{name} is not a setting" + (
        f"; did you mean {same_key_names[0]}?" if same_key_names else _format_suggestion(name, names)
    )


def _format_suggestion(name: str, known_names: list[str]) -> str:
    close_matches = difflib.get_close_matches(name, known_names, n=1, cutoff=0.75)
    return f"; did you mean {close_matches[0]}?" if close_matches else ""
