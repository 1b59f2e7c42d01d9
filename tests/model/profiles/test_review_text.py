import subprocess
import sys

from hypothesis import given
from hypothesis import strategies as st

from model.profiles.entry_format import WORD_BITS
from model.profiles.review_text import MAX_CHARACTERS, MAX_WORDS, hash_review_words, hash_word, split_words


def test_only_distinct_content_words_are_kept():
    assert split_words("The POOL was great, but the pool's café didn't open: 2 days!") == ["pool", "café", "open"]


def test_case_and_unicode_variants_normalise_to_one_word():
    assert split_words("\uff37\uff49\uff26\uff49 wifi cafe\u0301 CAFÉ") == ["wifi", "café"]


def test_chinese_is_split_into_words_also_beside_latin_text():
    assert split_words("酒店的早餐很丰富。游泳池干净wifi免费") == ["早餐", "丰富", "游泳池", "干净", "wifi", "免费"]


def test_the_chinese_dictionary_is_loaded_only_for_chinese():
    code = "import sys, model.profiles.review_text as text; text.split_words('café'); sys.exit('rjieba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_hashes_never_change_because_stored_rows_hold_them():
    assert hash_review_words("pool spa") == [1460607, 1922878]


def test_a_long_review_is_truncated():
    words = [f"w{chr(97 + index // 26)}{chr(97 + index % 26)}x" for index in range(100)]
    assert hash_review_words(" ".join(words)) == [hash_word(word) for word in words[:MAX_WORDS]]
    assert split_words("pool" + " " * MAX_CHARACTERS + "sauna") == ["pool"]


@given(st.none() | st.text())
def test_any_text_gives_hashes_that_fit_a_row(text):
    hashes = hash_review_words(text)
    assert len(hashes) <= MAX_WORDS and all(0 < value < 2**WORD_BITS for value in hashes)
