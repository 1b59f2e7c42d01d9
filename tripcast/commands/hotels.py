"""`tripcast rate` and `tripcast features`: GloHoRec's predicted ratings and review topics."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from model.errors import UserError
from model.records.fields import normalize_name
from tripcast.commands import Config, Models

if TYPE_CHECKING:
    from model.algorithms.glohorec.inference import GloHoRec

app = typer.Typer()


@app.command()
def rate(
    pairs: Annotated[Path, typer.Option(help="File with user_id and item_id: JSON lines, CSV or Parquet.")],
    out: Annotated[Path, typer.Option(help="File to write the rated pairs to, as JSON lines.")],
    models: Models = None,
    config: Config = None,
) -> None:
    """Add a predicted rating to each pair of a user and a hotel."""
    import msgspec

    from offline.data.data_directory import read_pairs

    model, _ = _load_hotel_model(config, models)
    rows = list(read_pairs(pairs))
    item_ids = [row["item_id"] for row in rows]
    ratings = model.predict_ratings([row["user_id"] for row in rows], item_ids).round(4).tolist()
    rated_rows = [row | {"rating": rating} for row, rating in zip(rows, ratings, strict=True)]
    out.write_bytes(msgspec.json.Encoder().encode_lines(rated_rows))
    known_item_ids = set(model.item_ids)
    unknown_count = sum(item_id not in known_item_ids for item_id in item_ids)
    note = (
        f"; {unknown_count:,} name a hotel that the model does not know, rated as an average one"
        if unknown_count
        else ""
    )
    print(f"wrote {len(rows):,} ratings to {out}{note}")


@app.command()
def features(
    hotel: Annotated[list[str] | None, typer.Option(help="A hotel's item_id; may be repeated.")] = None,
    place: Annotated[list[str] | None, typer.Option(help="A place, shown with its hotels; may be repeated.")] = None,
    top: Annotated[int, typer.Option(min=1, help="Features to show for each hotel and place.")] = 3,
    models: Models = None,
    config: Config = None,
) -> None:
    """Show the topics found in reviews, or the top features of hotels and places."""
    from model.algorithms.glohorec.hotel_claims import ABOVE, select_words
    from model.algorithms.glohorec.hotel_features import TOPICS
    from model.algorithms.glohorec.hotel_reasons import format_topic_name
    from tripcast.terminal import print_table

    model, titles = _load_hotel_model(config, models)
    if not model.topic_words:
        raise UserError("the live model has no topics: its reviews had too little text")
    if not hotel and not place:
        print_table(
            [["topic", "words"], *([str(number), " ".join(words)] for number, words in enumerate(model.topic_words, 1))]
        )
        return

    def format_topics(topics: list[list[str]]) -> str:
        return "; ".join([format_topic_name(words) for words in topics if words][:top]) or "none stands out"

    def build_hotel_row(item_index: int) -> list[str]:
        masks = model.claims.masks[item_index, ABOVE, TOPICS].tolist()
        topics = model.find_hotel_topics(item_index, len(masks))
        return [
            model.item_ids[item_index],
            titles.get(model.item_ids[item_index], ""),
            format_topics([select_words(model.topic_words[topic], masks[topic]) for topic in topics]),
        ]

    table = [["id", "name", "top features"]]
    table += [build_hotel_row(_find_index(name, model.item_ids, "hotel")) for name in hotel or ()]
    for name in place or ():
        place_index = _find_index(normalize_name(name), list(map(normalize_name, model.place_names)), "place")
        table.append(
            [
                str(model.place_names[place_index]),
                "(the place)",
                format_topics([model.topic_words[topic] for topic in model.find_place_topics(place_index, top)]),
            ]
        )
        table += sorted(
            build_hotel_row(item_index)
            for item_index, hotel_place_index in enumerate(model.features.place_indices)
            if hotel_place_index == place_index
        )
    print_table(table)


def _load_hotel_model(config: Path | None, models: str | None) -> tuple[GloHoRec, dict[str, str]]:
    """The live GloHoRec, and the items' titles."""
    from model.artifacts.registry import Registry
    from tripcast.settings import load_settings

    bundle = Registry(load_settings(config, models=models).models).load_live_bundle()
    if bundle.hotel_model is None:
        raise UserError("the live model was trained without reviews; add some to the data directory and retrain")
    return bundle.hotel_model, {item.item_id: item.title for item in bundle.items if item.title}


def _find_index(name: str, known_names: list[str], kind: str) -> int:
    from difflib import get_close_matches

    if name not in known_names:
        close_matches = [known_name for known_name in known_names if name in known_name][:3] or get_close_matches(
            name, known_names
        )
        raise UserError(
            f"the live model has no {kind} {name!r}" + (f"; try {', '.join(close_matches)}" if close_matches else "")
        )
    return known_names.index(name)
