"""Tokenises review text, and converts the words to the model-independent hashes that a profile stores."""

import re
import unicodedata
from itertools import islice

from xxhash import xxh3_64_intdigest

from model.profiles.entry_format import WORD_BITS

MAX_CHARACTERS = 4000  # read per review; bounds its processing time on the streaming path
MAX_WORDS = 48  # stored per review in its author's profile

_HAN = "\u3400-\u4dbf\u4e00-\u9fff"
_HAS_HAN = re.compile(f"[{_HAN}]")
_HAN_RUN = re.compile(f"[{_HAN}]+")
_WORD = re.compile(r"[^\W\d_]{2,24}")

# Function words and generic sentiment words. The paper's table 1 shows "good" as a feature and calls that an error.
STOP_WORDS = frozenset(
    """
    able about above absolutely across actually after again against ago all almost along already also although always
    am among an and another any anyone anything anyway anywhere are aren around as at away back bad be because been
    before being below best better between bit both but by came can cannot come could couldn day days definitely did
    didn do does doesn doing don done down during each either else enough especially etc even ever every everyone
    everything excellent extremely fantastic far few find first five for found four from gave get gets getting give
    given go goes going gone good got great had hadn has hasn have haven having he her here highly him his hotel hotels
    how however if in instead into is isn it its itself just know last least less let like little ll look looked
    looking lot lots made make many may maybe me might more most much must my myself need needed never next nice night
    nights no nor not nothing now of off ok okay on once one only onto or other others our ours ourselves out over
    overall own per place pretty probably put quite rather re really recommend review reviews right said same saw say
    see seemed seems several she should since so some someone something still stay stayed staying such sure take than
    that the their them then there these they thing things think this those though thought three through time times to
    too took two under until up upon us use used ve very want wanted was wasn way we well went were weren what when
    where whether which while who whole why will with within without won wonderful would wouldn yes yet you your
    一个 一些 一下 一般 一直 不是 不过 不错 为了 也是 什么 他们 但是 入住 其他 可以 可能 因为 如果 宾馆 就是 已经 应该
    很多 很好 总体 感觉 我们 所以 时候 有点 有些 没有 然后 特别 真的 而且 自己 虽然 觉得 还有 还是 这个 这家 这样 这次
    这里 那个 那么 都是 酒店 非常 比较
    """.split()  # noqa: SIM905 - a list literal would take a line for each word
)


def split_words(text: str | None) -> list[str]:
    """The distinct content words of a review, case-folded, in order of first use."""
    normalized = unicodedata.normalize("NFKC", (text or "")[:MAX_CHARACTERS]).casefold()
    if not normalized.isascii() and _HAS_HAN.search(normalized):
        normalized = _HAN_RUN.sub(_segment_chinese, normalized)
    return [word for word in dict.fromkeys(_WORD.findall(normalized)) if word not in STOP_WORDS]


def hash_word(word: str) -> int:
    """A stable hash of `WORD_BITS` bits. It is never 0, which marks an empty slot in the row."""
    return xxh3_64_intdigest(word.encode()) % (2**WORD_BITS - 1) + 1


def hash_review_words(text: str | None) -> list[int]:
    """The hashes of the first `MAX_WORDS` content words of `text`, as a profile stores them."""
    return [hash_word(word) for word in islice(split_words(text), MAX_WORDS)]


def _segment_chinese(match: re.Match[str]) -> str:
    import rjieba  # imported lazily: it loads a large dictionary that only Chinese text needs

    return f" {' '.join(rjieba.cut(match[0]))} "
