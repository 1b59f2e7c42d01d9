"""Parsers for the text formats of a message's value and key. Each raises only ValueError, which quotes no input."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import msgspec

from model.mapping.settings import SourceSettings

# The columns of Snowplow's enriched event, in order.
SNOWPLOW_COLUMNS = """
    app_id platform etl_tstamp collector_tstamp dvce_created_tstamp event event_id txn_id name_tracker v_tracker
    v_collector v_etl user_id user_ipaddress user_fingerprint domain_userid domain_sessionidx network_userid
    geo_country geo_region geo_city geo_zipcode geo_latitude geo_longitude geo_region_name ip_isp ip_organization
    ip_domain ip_netspeed page_url page_title page_referrer page_urlscheme page_urlhost page_urlport page_urlpath
    page_urlquery page_urlfragment refr_urlscheme refr_urlhost refr_urlport refr_urlpath refr_urlquery
    refr_urlfragment refr_medium refr_source refr_term mkt_medium mkt_source mkt_term mkt_content mkt_campaign
    contexts se_category se_action se_label se_property se_value unstruct_event tr_orderid tr_affiliation tr_total
    tr_tax tr_shipping tr_city tr_state tr_country ti_orderid ti_sku ti_name ti_category ti_price ti_quantity
    pp_xoffset_min pp_xoffset_max pp_yoffset_min pp_yoffset_max useragent br_name br_family br_version br_type
    br_renderengine br_lang br_features_pdf br_features_flash br_features_java br_features_director
    br_features_quicktime br_features_realplayer br_features_windowsmedia br_features_gears br_features_silverlight
    br_cookies br_colordepth br_viewwidth br_viewheight os_name os_family os_manufacturer os_timezone dvce_type
    dvce_ismobile dvce_screenwidth dvce_screenheight doc_charset doc_width doc_height tr_currency tr_total_base
    tr_tax_base tr_shipping_base ti_currency ti_price_base base_currency geo_timezone mkt_clickid mkt_network
    etl_tags dvce_sent_tstamp refr_domain_userid refr_device_tstamp derived_contexts domain_sessionid derived_tstamp
    event_vendor event_name event_format event_version event_fingerprint true_tstamp
""".split()  # noqa: SIM905
_IGLU_URI = re.compile(r"iglu:([\w.-]+)/([\w-]+)/[\w-]+/(\d+)-\d+-\d+")
_CONNECT_STRUCT = re.compile(r"Struct\{(\w+)=([^=]*)\}")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f]")
_decode_json = msgspec.json.Decoder().decode

Parser = Callable[[bytes], Any]


def build_text_parser(settings: SourceSettings) -> Parser:
    if settings.format == "csv":
        return partial(parse_csv_line, columns=settings.columns, delimiter=settings.delimiter)
    return parse_snowplow_event if settings.format == "snowplow" else parse_json


def parse_json(data: bytes) -> Any:
    try:
        value = _decode_json(data)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        hint = "; it looks like the Confluent wire format, so set the source's format" if data[:1] == b"\0" else ""
        cause = error if isinstance(error, msgspec.DecodeError) else type(error).__name__
        raise ValueError(f"not valid JSON in UTF-8 ({cause}){hint}") from None
    if value is None:  # It would be taken for a tombstone, which deletes.
        raise ValueError("the value is JSON null, which is neither a record nor a tombstone")
    return value


def parse_csv_line(data: bytes, columns: Sequence[str], delimiter: str) -> dict[str, str]:
    try:
        cells = next(csv.reader([_decode_text(data)], delimiter=delimiter, strict=True))
    except csv.Error as error:
        raise ValueError(f"not one line of CSV ({str(error).partition(' - ')[0]})") from None
    return _name_cells(cells, columns)


def parse_snowplow_event(data: bytes) -> dict[str, Any]:
    """An enriched event's TSV, with its self-describing JSON under the names that Snowplow's analytics SDKs give."""
    event: dict[str, Any] = _name_cells(_decode_text(data).split("\t"), SNOWPLOW_COLUMNS)
    for column in ("contexts", "derived_contexts"):
        for name, entity in _parse_entities(column, event.pop(column, None)):
            event.setdefault(f"contexts_{name}", []).append(entity)
    for name, entity in _parse_entities("unstruct_event", event.pop("unstruct_event", None)):
        event[f"unstruct_event_{name}"] = entity
    return event


def parse_key(data: bytes) -> Any:
    """A JSON object or string, a struct as Kafka Connect's StringConverter writes it, or else plain text."""
    text = _decode_text(data, "the key")
    if text.startswith(("{", '"')):
        try:
            return parse_json(data)
        except ValueError:
            pass  # such as a GUID in braces
    if text.startswith("Struct{"):
        if not (match := _CONNECT_STRUCT.fullmatch(text)):
            raise ValueError("the key is a struct of several columns as text, which is ambiguous; use JsonConverter")
        return {match[1]: match[2]}
    if _CONTROL_CHARACTER.search(text):
        raise ValueError("the key is binary")
    return text


def _decode_text(data: bytes, name: str = "the value") -> str:
    try:
        return data.decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise ValueError(f"{name} is not UTF-8 text") from None


def _name_cells(cells: Sequence[str], columns: Sequence[str]) -> dict[str, str]:
    if len(cells) != len(columns):
        raise ValueError(f"the line has {len(cells)} cells where {len(columns)} are expected")
    return {column: cell for column, cell in zip(columns, cells, strict=True) if cell}


def _parse_entities(column: str, text: str | None) -> Iterator[tuple[str, Any]]:
    try:
        entities = [] if text is None else parse_json(text.encode())["data"]
        for entity in entities if isinstance(entities, list) else [entities]:
            yield _convert_iglu_uri(entity["schema"]), entity["data"]
    except ValueError, KeyError, TypeError:
        raise ValueError(f"{column} is not self-describing JSON") from None


@lru_cache(maxsize=1024)
def _convert_iglu_uri(uri: str) -> str:
    """`iglu:com.acme/pageView/jsonschema/1-0-2` becomes `com_acme_page_view_1`."""
    if not (match := _IGLU_URI.fullmatch(uri)):
        raise ValueError
    vendor, name, model = match.groups()
    return re.sub(r"[.-]", "_", f"{vendor}_{re.sub(r'(?<=[^A-Z_])(?=[A-Z])', '_', name)}_{model}").lower()
