"""The one normalizer of every file format: it makes a row's names and values decode like a topic message."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import polars as pl

from model.records import aliases
from model.records.aliases import DELETION_ROLES, ENTITY_ID_FIELDS, Role
from model.records.record_types import MAX_AHEAD_MS
from offline.data.normalization import ids, keywords, numbers
from offline.data.normalization.batches import ColumnFunction, FrameBatch, RowBatch
from offline.data.normalization.columns import ColumnSchema, NamesByField
from offline.data.normalization.dtypes import convert_to_json_dtype, is_json_dtype, unwrap_dtype
from offline.data.normalization.native_events import decode_native_events
from offline.data.normalization.read_statistics import FileStatistics
from offline.data.normalization.times import TimeNormalizer
from offline.data.normalization.values import CAUSE_COLUMN, VALUE, VALUE_COLUMN, add_cause

KEY_FIELDS = ("user_id", "item_id", "campaign_id")
ID_FIELDS = (*KEY_FIELDS, "category", "request_id", "place", "topic", "trip_type", "placement")
TIME_FIELDS = ("ts", "start", "end")
HEMISPHERES_BY_DECIMAL_FIELD = {
    "lat": "NS",
    "lon": "EW",
    "rating": "",
    "weight": "",
    "near.lat": "NS",
    "near.lon": "EW",
}
AMOUNT_FIELDS = ("price", "max_price", "near.km", "k")
FLAG_FIELDS = ("deleted", "available")
MAX_QUOTED_CHARACTERS = 60


class RowNormalizer:
    """Normalizes the batches of one file, and rejects rows with a lossy or ambiguous value.

    `scan_batches` reads the file again, for a value that only a later one disambiguates. `has_exact_ids` is for files
    that Tripcast wrote from valid records. The rows of a file that `is_mapped` already have the fields' names.
    """

    def __init__(
        self,
        statistics: FileStatistics,
        schema: ColumnSchema,
        scan_batches: Callable[[], Iterator[RowBatch]],
        has_exact_ids: bool = False,
        is_mapped: bool = False,
    ) -> None:
        self._statistics, self._schema, self._scan_batches = statistics, schema, scan_batches
        self._has_exact_ids, self._is_mapped, self._has_checked_names = has_exact_ids, is_mapped, is_mapped
        self._detected_action_name: str | None = None
        self._times: dict[str, TimeNormalizer] = {}
        self._amounts: dict[str, numbers.AmountNormalizer] = {}

    def normalize_batch(self, batch: RowBatch, decodes_native_events: bool = True) -> None:
        """Rename and convert the columns of `batch`, and add the causes of its rejected rows."""
        if batch.names and not self._has_checked_names:
            self._check_names(batch)
        names_by_field = self._rename_columns(batch)
        if decodes_native_events and self._decode_if_native(batch, names_by_field):
            return
        for field, names in names_by_field.items():
            batch.transform_column(field, partial(self._select_field_function, field, names[0], batch.is_typed))
        if self._schema.is_event:
            batch.drop_columns(self._list_ignored_names(batch, names_by_field))
        time_names = self._list_time_aliases(batch)
        for name in batch.names:
            if name in time_names:
                batch.transform_column(name, partial(self._select_time_alias_function, name))
            elif name not in names_by_field and (isinstance(batch, FrameBatch) or not batch.is_typed):
                batch.transform_column(name, partial(_select_attribute_function, batch.is_typed))

    def warn_of_mixed_currencies(self) -> None:
        for name, amounts in self._amounts.items():
            if len(amounts.currencies) > 1:
                currencies = ", ".join(sorted(amounts.currencies)[:10])
                self._statistics.warn_once(f"has a {name} in each of {currencies}; amounts are not converted")

    def _check_names(self, batch: RowBatch) -> None:
        self._has_checked_names = True
        schema, path = self._schema, self._statistics.path
        if isinstance(batch, FrameBatch):
            schema.validate_unique(batch.names, path)
        schema.validate_required(batch.names, path)
        names_by_field = schema.match_names(batch.names)
        if schema.action_spellings and "action" not in names_by_field:
            matched_names = {name for names in names_by_field.values() for name in names}
            names_by_role = aliases.group_names_by_role(tuple(batch.names))
            matched_names.update(*(names for role, names in names_by_role.items() if role != Role.POSSIBLE_ACTION))
            unknown_names = [name for name in batch.names if name not in matched_names]
            self._detected_action_name = keywords.find_action_column(batch, unknown_names, schema.action_spellings)
        own_names = [name for name in batch.names if name not in batch.partition_names]
        if problem := schema.describe_missing_fields(own_names, self._match_names(batch)):
            self._statistics.warn_once(problem)

    def _match_names(self, batch: RowBatch) -> NamesByField:
        if self._is_mapped:
            return {field: [field] for field in self._schema.known_names if field in batch.names}
        names_by_field = self._schema.match_names(batch.names)
        if self._detected_action_name in batch.names:
            names_by_field.setdefault("action", []).append(str(self._detected_action_name))
        return names_by_field

    def _rename_columns(self, batch: RowBatch) -> NamesByField:
        names_by_field = self._match_names(batch)
        for field, names in names_by_field.items():
            if names[0] != field or (len(names) > 1 and batch.has_nulls(field)):
                batch.rename_columns(names, field)
        return names_by_field

    def _decode_if_native(self, batch: RowBatch, names_by_field: NamesByField) -> bool:
        if not self._schema.is_event or not (lines := batch.get_original_lines()):
            return False
        if len(names_by_field) + len(self._list_ignored_names(batch, names_by_field)) == len(batch.names):
            batch.records = decode_native_events(
                lines, str(self._schema.stream), int(time.time() * 1000) + MAX_AHEAD_MS
            )
        return batch.records is not None

    def _list_ignored_names(self, batch: RowBatch, names_by_field: NamesByField) -> set[str]:
        """The columns of an event that cannot affect it. Without them, a batch is decoded in one call."""
        names_by_role = aliases.group_names_by_role(tuple(batch.names))
        roles_by_field: dict[str, tuple[Role, ...]] = {"ts": (Role.TIME, Role.EVENT_TIME)}
        if self._schema.action_spellings:
            roles_by_field["action"] = (Role.ACTION, Role.POSSIBLE_ACTION, Role.ACTION_FLAG)
        kept_names = set(names_by_field)
        for field, roles in roles_by_field.items():
            alias_names = {name for role in roles for name in names_by_role.get(role, ())} - {field}
            if alias_names and (field not in names_by_field or batch.has_nulls(field)):
                kept_names |= alias_names
        for role in DELETION_ROLES:
            for name in names_by_role.get(role, ()):
                if _may_mark_deletion(batch, str(self._schema.stream), name, role):
                    kept_names.add(name)
        return set(batch.names) - kept_names

    def _list_time_aliases(self, batch: RowBatch) -> list[str]:
        """The columns beside `ts` that the decoder parses as times."""
        if self._schema.stream not in ENTITY_ID_FIELDS and not self._schema.is_event:
            return []
        names_by_role = aliases.group_names_by_role(tuple(batch.names))
        names = list(names_by_role.get(Role.DELETED_AT, ()))
        if "ts" not in batch.names or batch.has_nulls("ts"):
            names += [name for name in names_by_role.get(Role.TIME, ()) if name != "ts"]
        return names

    def _select_field_function(self, field: str, name: str, is_typed: bool, dtype: Any) -> ColumnFunction | None:
        """`name` is the column's name in the file."""
        if is_json_dtype(dtype) and not self._select_function(field, name, dtype, is_typed):
            return None

        def normalize_column(column: pl.DataFrame) -> pl.DataFrame:
            result = unwrap_dtype(column, is_id=field in ID_FIELDS)
            if normalize := self._select_function(field, name, result[VALUE_COLUMN].dtype, is_typed):
                result = normalize(result)
            result = _describe_causes(name, column, convert_to_json_dtype(result))
            if field in self._schema.required and result[VALUE_COLUMN].has_nulls():
                result = add_cause(result, VALUE.is_null(), f"{name} has no value")
            return result

        return normalize_column

    def _select_time_alias_function(self, name: str, dtype: Any) -> ColumnFunction:
        normalize = self._get_time_normalizer(name, name).normalize_times
        return lambda column: _describe_causes(name, column, convert_to_json_dtype(normalize(unwrap_dtype(column))))

    def _get_time_normalizer(self, column_name: str, name_in_file: str) -> TimeNormalizer:
        if column_name not in self._times:
            scan_column = partial(self._scan_text, column_name)
            self._times[column_name] = TimeNormalizer(name_in_file, self._statistics, scan_column)
        return self._times[column_name]

    def _select_function(self, field: str, name: str, dtype: Any, is_typed: bool) -> ColumnFunction | None:
        if field in TIME_FIELDS:
            return self._get_time_normalizer(field, name).normalize_times
        if field == "action" and (dtype == pl.String or dtype.is_numeric()):
            return partial(keywords.normalize_actions, spellings=self._schema.action_spellings)
        if dtype.is_float():
            return ids.convert_float_ids if field in (*ID_FIELDS, *FLAG_FIELDS) else numbers.reject_infinities
        if dtype != pl.String:
            return None
        if field in KEY_FIELDS:
            return None if self._has_exact_ids else partial(ids.normalize_text_ids, is_typed=is_typed)
        if field in HEMISPHERES_BY_DECIMAL_FIELD:
            return partial(numbers.normalize_decimals, hemispheres=HEMISPHERES_BY_DECIMAL_FIELD[field])
        if field in AMOUNT_FIELDS:
            if field not in self._amounts:
                self._amounts[field] = numbers.AmountNormalizer(partial(self._scan_text, field))
            return self._amounts[field].normalize_amounts
        if field in FLAG_FIELDS:
            return keywords.normalize_flags
        return None if is_typed else ids.normalize_untyped_text

    def _scan_text(self, column_name: str) -> Iterator[pl.DataFrame]:
        for batch in self._scan_batches():
            self._rename_columns(batch)
            for column in batch.get_columns(column_name) if column_name in batch.names else ():
                if (column := unwrap_dtype(column))[VALUE_COLUMN].dtype == pl.String:
                    yield column.drop(CAUSE_COLUMN, strict=False)


def _select_attribute_function(is_typed: bool, dtype: Any) -> ColumnFunction | None:
    if is_json_dtype(dtype):
        return ids.normalize_untyped_text if dtype == pl.String and not is_typed else None
    # Binary data, such as a geometry, is no category. It becomes null, and its row is accepted.
    return lambda column: convert_to_json_dtype(unwrap_dtype(column)).drop(CAUSE_COLUMN, strict=False)


def _may_mark_deletion(batch: RowBatch, stream: str, name: str, role: Role) -> bool:
    try:
        for value in batch.list_distinct_values(name):
            aliases.find_deletion_name(stream, {name: value}, {role: (name,)})
    except ValueError:
        return True
    return False


def _describe_causes(name: str, original: pl.DataFrame, result: pl.DataFrame) -> pl.DataFrame:
    """Prefix each cause in `result` with the column's name and the value as it is in the file."""
    if CAUSE_COLUMN not in result.columns or not (causes := result[CAUSE_COLUMN]).count():
        return result
    indices = causes.is_not_null().arg_true()
    descriptions = [
        f"{name} {value!r:.{MAX_QUOTED_CHARACTERS}} {cause}"
        for value, cause in zip(original[VALUE_COLUMN].gather(indices), causes.gather(indices), strict=True)
    ]
    return result.with_columns(causes.clone().scatter(indices, descriptions))
