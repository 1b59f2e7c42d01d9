"""The compiled form of a source: maps one parsed message or file row to records."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from model.mapping.debezium import unwrap_change, unwrap_connect_json
from model.mapping.paths import compile_path, is_truthy
from model.mapping.presets import OTHER_ACTIONS, SKIP
from model.mapping.settings import SourceSettings, list_field_names
from model.records import aliases
from model.records.aliases import DELETION_FIELDS, ENTITY_ID_FIELDS, NamesByRole, Role
from model.records.codec import convert_row
from model.records.record_types import ACTION_SPELLINGS, INTERNAL_PREFIX, InvalidRecordError

MAX_ELEMENTS = 1000
_MAX_DAY_COUNT = 100_000  # Debezium sends a DATE column as days since 1970
_MAX_ACTION_DEPTH = 3
_QUOTED_TIME = re.compile(r"""ts ('.*'|".*")""")
_COORDINATE_FIELDS = {Role.LAT: "lat", Role.LON: "lon"}

Row = dict[str, Any]
"""A record's fields as in a native message, before validation."""


class MappingResult(msgspec.Struct, gc=False):
    """Each element of a message is accepted, rejected or skipped, independently of the others."""

    records: list[Any] = []
    causes: list[str] = []
    skipped_count: int = 0


class _Layout(NamedTuple):
    """What the mapping reads implicitly from an object with certain field names."""

    renames: tuple[tuple[str, str], ...]  # record field, source field
    names_by_role: NamesByRole


def build_message(
    value: Any,
    key: Any = None,
    headers: Mapping[str, Any] | None = None,
    timestamp: int | None = None,
    topic: str | None = None,
) -> dict[str, Any]:
    """The document that paths are evaluated on. A `value` of None is a tombstone."""
    return {"value": value, "key": key, "headers": headers, "timestamp": timestamp, "topic": topic}


class Mapper:
    """A field with no path and no constant is read from the field of the same name, or from an alias of it."""

    def __init__(self, name: str, settings: SourceSettings) -> None:
        self.name, self.settings, self.stream = name, settings, settings.stream
        self.paths = {field_name: compile_path(expression) for field_name, expression in settings.fields.items()}
        self._expand, self._when = (
            compile_path(expression) if expression else None for expression in (settings.expand, settings.when)
        )
        all_paths = [*self.paths.values(), *filter(None, (self._expand, self._when))]
        self.field_chains = {chain for path in all_paths for chain in path.field_chains}
        self.roots = {chain[0] for chain in self.field_chains}
        self._evaluators = [(key, path.evaluate) for key, path in self.paths.items() if key != "attributes"]
        self._mapped_chains = {
            chain for key, path in self.paths.items() if key != "attributes" for chain in path.field_chains
        }
        self._is_debezium, self._is_entity = settings.preset == "debezium", self.stream in ENTITY_ID_FIELDS
        self._constants: Row = dict(settings.constants)
        self._has_action = self.stream in ACTION_SPELLINGS
        self._implicit_fields = {*list_field_names(self.stream)} - {*self.paths, *settings.constants, "attributes"}
        if self._is_debezium and self._is_entity:  # changes are ordered by the topic, not by a column
            self._implicit_fields.discard("ts")
        self._actions = {key.strip().casefold(): action for key, action in settings.actions.items()} | settings.actions
        native_actions = {} if settings.actions else ACTION_SPELLINGS.get(self.stream, {})
        self._exact_actions = {} if "action" in settings.constants else native_actions | self._actions
        self._scopes = ("value", "element") if self._expand else ("value",)
        self._get_layout = lru_cache(maxsize=256)(self._build_layout)

    def map_message(self, message: dict[str, Any], now_ms: int, result: MappingResult | None = None) -> MappingResult:
        """Append the validated records of `message`, from `build_message`, to `result`. Raises for no input."""
        if result is None:
            result = MappingResult()
        for index, row in enumerate(rows := self.map_rows(message)):
            if type(row) is dict:
                try:
                    result.records.append(convert_row(self.stream, row, now_ms))
                    continue
                except InvalidRecordError as error:
                    row = error
            if row is None:
                result.skipped_count += 1
            else:
                # A wrong path could lead to a position in any notation, so a location's cause quotes no value.
                cause = _QUOTED_TIME.sub("ts", str(row)) if self.stream == "location" else row
                result.causes.append(f"source {self.name}{f', element {index}' if len(rows) > 1 else ''}: {cause}")
        return result

    def map_rows(self, message: dict[str, Any]) -> list[Row | InvalidRecordError | None]:
        """For each element of `message`: its row, the cause of its rejection, or None if it is skipped."""
        try:
            value = message["value"]
            if type(value) is not dict or "payload" in value or message["key"] is not None or self._is_debezium:
                message, is_deletion = self.unwrap_message(message)
                if is_deletion:
                    return [self._map_deletion(message) if self._is_entity else None]
                if message["value"] is None:
                    return [None]
            if self._expand is None:
                return [self._map_element(message)]
            elements = self.list_elements(message)
        except ValueError as error:
            return [InvalidRecordError(str(error))]
        if len(elements) > MAX_ELEMENTS:
            return [InvalidRecordError(f"expand gives {len(elements):,} elements; the limit is {MAX_ELEMENTS:,}")]
        rows: list[Row | InvalidRecordError | None] = []
        for element in elements:
            try:
                rows.append(self._map_element({**message, "element": element}))
            except ValueError as error:
                rows.append(InvalidRecordError(str(error)))
        return rows or [None]

    def unwrap_message(self, message: dict[str, Any]) -> tuple[dict[str, Any], bool]:
        """`message` with the row as its `value`, and whether it is a tombstone or a Debezium deletion."""
        value = unwrap_connect_json(message["value"])
        key = unwrap_connect_json(message["key"])
        key_columns = key if isinstance(key, dict) else {}
        if value is None:
            return message | {"value": key_columns, "key": key}, True
        if not self._is_debezium:
            return message | {"value": value, "key": key}, False
        row, is_deletion, envelope = unwrap_change(value)
        if is_deletion:
            row = (row or {}) | key_columns
        return message | {"value": row, "key": key, "envelope": envelope}, is_deletion

    def list_elements(self, message: dict[str, Any]) -> list[Any]:
        """What `expand` gives for an unwrapped `message`. Any value but a list is one element."""
        elements = [] if self._expand is None else self._expand.evaluate(message)
        return elements if type(elements) is list else [elements]

    def list_implicit_names(self, scope: str, source_object: Mapping[str, Any]) -> Iterator[str]:
        """The names in `source_object`, the `value` or an `element`, that are read without a path."""
        layout = self._get_layout(scope, tuple(source_object))
        yield from (source_name for _, source_name in layout.renames)
        yield from (source_name for names in layout.names_by_role.values() for source_name in names)

    def _map_element(self, message: dict[str, Any]) -> Row | None:
        if self._when is not None and (is_met := self._when.evaluate(message)) is not True and not is_truthy(is_met):
            return None
        row = self._constants.copy()
        for name, evaluate in self._evaluators:
            row[name] = evaluate(message)
        deletion_name = None
        for scope in self._scopes:
            if type(source_object := message[scope]) is dict:
                renames, names_by_role = self._get_layout(scope, tuple(source_object))
                for name, source_name in renames:
                    row[name] = source_object[source_name]
                if names_by_role:
                    deletion_name = self._read_aliases(source_object, names_by_role, row) or deletion_name
        if self._has_action and not self._translate_action(message, row):
            return None
        if self._is_debezium:
            self._set_change_time(message, row)
        if deletion_name:
            row |= DELETION_FIELDS[self.stream]
        return self._read_attributes(message) | row if "attributes" in self.paths else row

    def _read_aliases(self, source_object: dict[str, Any], names_by_role: NamesByRole, row: Row) -> str | None:
        """Set the action and time of `row` from aliases, and return the name of a field that marks it as deleted."""
        if name := aliases.find_action_name(source_object, names_by_role):
            row["action"] = source_object[name]
        deletion_name = aliases.find_deletion_name(self.stream, source_object, names_by_role)
        if deletion_name and aliases.is_row_deletion(deletion_name):
            row["ts"] = None
        if str(row.get("deleted")).lower() in ("true", "1"):  # from its own path
            deletion_name = deletion_name or "deleted"
        if row.get("ts") is None and (
            name := aliases.find_time_name(self.stream, source_object, names_by_role, deletion_name)
        ):
            row["ts"] = source_object[name]
        return deletion_name

    def _translate_action(self, message: dict[str, Any], row: Row) -> bool:
        """Replace the producer's name for the action. Return False if the record is to be skipped."""
        action = row.get("action")
        if type(action) is str and (translated := self._exact_actions.get(action)):
            row["action"] = translated
            return translated != SKIP
        if "action" in self._constants:
            return action != SKIP
        if action is None or action == "":
            if "action" not in self.paths:
                _reject_nested_action(message["value"], "value", _MAX_ACTION_DEPTH)
            elif self._actions.get(OTHER_ACTIONS) != SKIP:
                raise ValueError(f"the path of action, {self.paths['action'].expression}, has no value")
            return "action" not in self.paths
        if type(action) is not str:
            if not isinstance(action, int):
                raise ValueError("action must be a string, an integer or a boolean")
            action = str(action).lower()
        actions = self._actions
        row["action"] = actions.get(action) or actions.get(
            action.strip().casefold(), actions.get(OTHER_ACTIONS, action)
        )
        return row["action"] != SKIP or SKIP not in actions.values()

    def _set_change_time(self, message: dict[str, Any], row: Row) -> None:
        envelope = message["envelope"]
        if isinstance(ts := row.get("ts"), int) and 0 < ts < _MAX_DAY_COUNT:
            raise ValueError("ts is a DATE column, in days since 1970; map ts to a timestamp column")
        # A snapshot cannot prove that its row is newer than a deletion, so it stays undated.
        if self.stream == "users" and "ts" not in self.paths and envelope.get("op") != "r":
            row["ts"] = envelope.get("ts_ms") or envelope.get("source_ts_ms")

    def _map_deletion(self, message: dict[str, Any]) -> Row | None:
        # A deletion has only the key's columns, so a condition on the row cannot be evaluated.
        when = self._when
        if when and when.roots.isdisjoint(("value", "element")) and not is_truthy(when.evaluate(message)):
            return None
        id_field, key = ENTITY_ID_FIELDS[self.stream], message["key"]
        if id_field in self.paths:
            entity_id = self.paths[id_field].evaluate(message)
        else:
            entity_id = message["value"].get(id_field, None if isinstance(key, dict) else key)
        if entity_id is None:
            hint = "a column of the key" if isinstance(key, dict) else "the key, as in `value.id || key`"
            raise ValueError(f"the deletion has no {id_field}; its path must read {hint}")
        row = {id_field: entity_id, **DELETION_FIELDS[self.stream]}
        if self.stream == "users" and (envelope := message.get("envelope")):
            row["ts"] = envelope.get("ts_ms") or envelope.get("source_ts_ms")
        return row

    def _read_attributes(self, message: dict[str, Any]) -> Row:
        """The object at the path of `attributes`, without the members that are fields of the record."""
        path = self.paths["attributes"]
        attributes = path.evaluate(message)
        if attributes is None:
            return {}
        if not isinstance(attributes, dict):
            raise ValueError(f"the path of attributes, {path.expression}, does not give an object")
        names_by_role = aliases.group_names_by_role(tuple(attributes))
        excluded_names = {chain[-1] for chain in self._mapped_chains if chain[:-1] in path.field_chains}
        for role in (Role.TIME, Role.DELETED, Role.DELETED_AT, *_COORDINATE_FIELDS):
            excluded_names.update(names_by_role.get(role, ()))
        return {
            name: value
            for name, value in attributes.items()
            if name not in excluded_names and not name.startswith(INTERNAL_PREFIX) and not isinstance(value, bytes)
        }

    def _build_layout(self, scope: str, names: tuple[str, ...]) -> _Layout:
        free_names = tuple(name for name in names if (scope, name) not in self._mapped_chains)
        names_by_role = aliases.group_names_by_role(free_names)
        renames = {
            name: names_by_role[role][0]
            for role, name in _COORDINATE_FIELDS.items()
            if role in names_by_role and name in self._implicit_fields
        }
        renames |= {name: name for name in names if name in self._implicit_fields}
        roles = {*aliases.DELETION_ROLES}
        if "action" in self._implicit_fields:
            roles |= {Role.ACTION, Role.POSSIBLE_ACTION, Role.ACTION_FLAG}
        if "ts" in self._implicit_fields:
            roles |= {Role.TIME, Role.EVENT_TIME}
        return _Layout(tuple(renames.items()), {role: names_by_role[role] for role in names_by_role.keys() & roles})


def _reject_nested_action(value: Any, path: str, max_depth: int) -> None:
    if not isinstance(value, dict) or not max_depth:
        return
    if name := aliases.find_action_name(value, aliases.group_names_by_role(tuple(value))):
        raise ValueError(f"action has no path, but `{path[:80]}.{name[:40]}` holds one; map it, or set a constant")
    for member_name, member in value.items():
        _reject_nested_action(member, f"{path}.{member_name}", max_depth - 1)
