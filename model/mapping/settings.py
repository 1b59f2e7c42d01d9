"""The settings section `sources`: one table for each mapping."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from model.mapping.paths import compile_path
from model.mapping.presets import PRESETS, SKIP
from model.records.record_types import ACTION_SPELLINGS, INTERNAL_PREFIX, STREAMS

REGISTRY_FORMATS = ("avro", "protobuf", "json-schema")


def _validate_path(expression: str) -> str:
    return compile_path(expression).expression


def _validate_pattern(pattern: str) -> str:
    try:
        return re.compile(pattern).pattern
    except re.PatternError as error:
        raise ValueError(f"{pattern!r} is not a regular expression ({error})") from None


def list_field_names(stream: str) -> list[str]:
    """The fields of `stream` that a source can set."""
    return [name for name in STREAMS[stream].__struct_encode_fields__ if not name.startswith(INTERNAL_PREFIX)]


PathExpression = Annotated[str, AfterValidator(_validate_path)]
SourceName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]


class SourceSettings(BaseModel):
    """One mapping, with its preset's defaults applied."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    stream: Literal["behaviour", "location", "travel", "reviews", "users", "items"] = Field(
        description="The stream that the records belong to."
    )
    topic: str | None = Field(None, pattern=r"^[A-Za-z0-9._-]{1,249}$", description="The topic to read.")
    pattern: Annotated[str, AfterValidator(_validate_pattern)] | None = Field(
        None, description="Regular expression that matches the whole name of each topic to read."
    )
    files: str | None = Field(None, min_length=1, description="Glob of the files to read, in the data directory.")
    preset: str | None = Field(None, description="A producer whose defaults apply.")
    format: Literal["json", "avro", "protobuf", "json-schema", "csv", "snowplow"] = Field(
        "json", description="Encoding of a message's value."
    )
    columns: tuple[str, ...] = Field((), description="Names of the cells of a csv line.")
    delimiter: str = Field(",", pattern=r'^[^"\r\n]$', description="Separator of the cells of a csv line.")
    expand: PathExpression | None = Field(None, description="Path of a list. Each element gives one record.")
    when: PathExpression | None = Field(None, description="Condition. A record for which it is false is skipped.")
    fields: dict[str, PathExpression] = Field({}, description="Path of each field.")
    constants: dict[str, str | bool | int | float] = Field({}, description="Fixed value of each field.")
    actions: dict[str, str] = Field({}, description="The action, or `skip`, for each of the producer's names.")

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, settings: Any) -> Any:
        if not isinstance(settings, Mapping) or not isinstance(name := settings.get("preset"), str):
            return settings
        if name not in PRESETS:
            raise ValueError(f"preset {name!r} is not one of {', '.join(PRESETS)}")
        if (stream := settings.get("stream")) not in list(PRESETS[name]):
            raise ValueError(f"with preset {name}, stream must be one of {', '.join(PRESETS[name])}")
        defaults = PRESETS[name][str(stream)]
        merged = {**defaults, **settings}
        constants = settings["constants"] if isinstance(settings.get("constants"), Mapping) else {}
        for table in ("fields", "actions"):
            if table in defaults and isinstance(overrides := settings.get(table, {}), Mapping):
                merged[table] = {key: value for key, value in defaults[table].items() if key not in constants}
                merged[table] |= overrides
        if "when" in defaults and settings.get("when"):
            merged["when"] = f"({defaults['when']}) && ({settings['when']})"
        return merged

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if self.topic and self.pattern:
            raise ValueError("set topic or pattern, not both")
        if (self.format == "csv") != bool(self.columns) and (self.columns or self.topic or self.pattern):
            raise ValueError('format = "csv" and columns must be set together')
        if len(set(self.columns)) < len(self.columns):
            raise ValueError("columns must be unique")
        field_names = list_field_names(self.stream)
        for name in sorted({*self.fields, *self.constants} - {*field_names}):
            raise ValueError(f"{self.stream} has no field {name!r}; choose from {', '.join(field_names)}")
        for name in sorted(self.fields.keys() & self.constants.keys()):
            raise ValueError(f"{name} is in both fields and constants")
        if "attributes" in self.constants:
            raise ValueError("attributes needs a path to an object, in fields")
        self._validate_actions()
        self._validate_roots()
        return self

    def _validate_actions(self) -> None:
        if self.actions and self.stream not in ACTION_SPELLINGS:
            raise ValueError(f"{self.stream} has no action, so actions does not apply")
        known_actions = [*ACTION_SPELLINGS.get(self.stream, ()), SKIP]
        constant_actions = [self.constants["action"]] if "action" in self.constants else []
        for action in (*self.actions.values(), *constant_actions):
            if action not in known_actions:
                raise ValueError(f"action {action!r} is not one of {', '.join(known_actions)}")

    def _validate_roots(self) -> None:
        for expression in filter(None, (self.expand, self.when, *self.fields.values())):
            roots = compile_path(expression).roots
            if "element" in roots and self.expand in (None, expression):
                raise ValueError(f"{expression!r} reads element, which exists only after expand")
            if "envelope" in roots and self.preset != "debezium":
                raise ValueError(f'{expression!r} reads envelope, which exists only with preset = "debezium"')


Sources = Mapping[str, SourceSettings]
