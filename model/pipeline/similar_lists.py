"""A list of similar items, under the filters, exclusions and blocks that apply to a user's list."""

from functools import partial

import numpy as np

from model.context.catalogue import get_pool
from model.pipeline.batch import RecommendationPipeline
from model.profiles.profile_rows import ProfileBatch, view_entries
from model.records.record_types import Pick, Request
from model.records.rendering import DECIMALS, select_item_fields
from model.settings import get_field_names


def find_similar_items(
    pipeline: RecommendationPipeline, item_id: str, request: Request, profile_row: bytes | None, now_ms: int
) -> list[Pick]:
    catalogue, profile_batch = pipeline.catalogue, ProfileBatch.from_rows([profile_row])
    item_index = catalogue.find_index(item_id)
    if item_index is None:
        return []
    queries = pipeline.build_queries([request.user_id], profile_batch, [request], now_ms)
    queries = queries._replace(excluded_items=np.append(queries.excluded_items, item_index))
    query, pool = queries.records[0], None
    query["end_excluded"] += 1
    if query["is_forced_only"]:
        pool = queries.forced_items
    elif query["place"] > 0:
        pool = get_pool(catalogue.tables, int(query["place"]))
    k, first_rank = int(query["k"]), int(query["k"] * query["page_index"])
    collect = partial(pipeline.find_eligible_items, view_entries(profile_batch.words, *profile_batch.starts), queries)
    candidates, scores = pipeline.similar_item_search.score_candidates(
        catalogue.tables, item_index, pool, k, first_rank + k, collect
    )

    # Equal scores are ordered by the hash of the id, which does not depend on the candidates or on arrival order.
    scores = scores.round(DECIMALS)
    if len(candidates) > first_rank + k:
        is_best = scores >= np.partition(scores, -first_rank - k)[-first_rank - k]
        candidates, scores = candidates[is_best], scores[is_best]
    order = np.lexsort((catalogue.get_keys(candidates), -scores))[first_rank : first_rank + k]

    title, field_names = catalogue.items[item_index].title or item_id, get_field_names(request, pipeline.placements)
    return [
        Pick(
            catalogue.items[index].item_id,
            score,
            f"Similar to {title}",
            "similar_item",
            {"item_id": item_id, "title": title},
            fields=select_item_fields(catalogue.items[index], field_names) if field_names else None,
        )
        for index, score in zip(candidates[order].tolist(), scores[order].tolist(), strict=True)
    ]
