"""The stages of training, as progress reports name them, with the nominal costs for the estimate of the time left."""

from offline.execution.progress import Stage

VOCABULARY = Stage("building the vocabulary", 0.3, 0.5)
ITEM_COUNTS = Stage("counting travel events by item", 0.5, 0.7)
SENTENCES = Stage("tokenizing the profiles", 0.2, 0.5)
SKIP_GRAM = Stage("training skip-gram and clustering users", 2, 1.5)
ITEM_SKIP_GRAM = Stage("training skip-gram on trips", 1, 0.25)
GRAPH = Stage("embedding the joint graph", 8, 1.5)
HOTELS = Stage("training GloHoRec", 5)
TRAVELLERS = Stage("describing the travellers", 0.2, 0.5)
EXAMPLES = Stage("building LHRM's examples", 0.5, 1)
ITEM_GROUPS = Stage("finding LHRM's item groups", 0.3, 0.2)
LHRM = Stage("training LHRM", 12, 3)
TOKEN_LIFTS = Stage("computing lifts by token", 0.5, 0.5)
SEGMENT_PRIORS = Stage("selecting the priors of regions", 1, 2)
SEGMENT_LIFTS = Stage("computing lifts by region", 0.5, 0.7)
INDEX = Stage("indexing the items", 2, 0.5)
HOLDOUT = Stage("holding out validation cases", 0.3, 0.7)
RANKING_DATASET = Stage("retrieving candidates for the validation cases", 3, 0.5)
SCORER = Stage("training the scorer", 10)
CALIBRATION = Stage("calibrating retrieval against exhaustive scoring", 5, 0.7)

BASE_MODEL_STAGES = (
    VOCABULARY,
    ITEM_COUNTS,
    SENTENCES,
    SKIP_GRAM,
    ITEM_SKIP_GRAM,
    GRAPH,
    TRAVELLERS,
    EXAMPLES,
    ITEM_GROUPS,
    LHRM,
    TOKEN_LIFTS,
    SEGMENT_LIFTS,
    INDEX,
)
