import numpy as np
import pytest

from qlstm_jax.data.text.cleaning import clean, words
from qlstm_jax.data.text.vocabulary import Vocabulary
from qlstm_jax.errors import InputError


@pytest.mark.parametrize(
    ("written", "cleaned"),
    [
        ("one<br /><BR>two", "one two"),
        ('<a href="x>y">li</a>nk <!-- no --><script>a < b</script>', "link"),
        ("a < b and c > d <3 <grin> x<b and y>z", "a < b and c > d <3 <grin> x<b and y>z"),
        ("&quot;caf&eacute;&#39;s&amp;amp;&nbsp;R&D &notes", "\"café's& R&D &notes"),
        ("cafe\u0301 ｆｕｌｌ “it’s”", 'café full "it\'s"'),
        ("\x1b[31mred\x1b[0m\0 soft\xadly\r\n\tend\ud800", "red softly end"),
    ],
    ids=range(6),
)
def test_clean(written, cleaned):
    assert clean(written) == cleaned


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Don't, can’t; it's 'fine'...really?!", "do n't ca n't it 's fine really ? !"),
        ("do n't 'sell' well-made", "do n't sell well made"),
        ("Очень «хорошо»—да", "очень хорошо да"),
        ("हिन्दी भाषा।", "हिन्दी भाषा"),
        ("好看的film。すごい", "好 看 的 film す ご い"),
        ("ที่ดี", "ที่ ดี"),
        ("좋은 영화", "좋은 영화"),
        ("wow👍❤️", "wow 👍 ❤"),
        (" ... ", ""),
    ],
)
def test_words(text, tokens):
    assert words(text) == tokens.split()


def test_vocabulary_goes_by_count_then_spelling():
    lists = [["c", "b", "a"], ["c", "b", "a", "c", "rare"]]
    assert Vocabulary.fit(iter(lists), 10, 2).tokens == ["c", "a", "b"]
    assert Vocabulary.fit(iter(lists), 2, 1).tokens == ["c", "a"]
    with pytest.raises(InputError, match=r"no token occurs 9 times.*--min-count"):
        Vocabulary.fit(iter(lists), 10, 9)


def test_encoding():
    vocabulary = Vocabulary(["a", "b"])
    encoded = vocabulary.encode(iter([["b", "x", "a"], [], ["a"]])).take([0, 1, 2], 2)
    assert (len(vocabulary), len(encoded), encoded.values.dtype) == (4, 3, np.int32)
    assert [row.tolist() for row in encoded] == [[3, 1], [], [2]]
    taken = encoded.take(np.array([2, 1, 0, 2]))
    assert (taken.values.tolist(), taken.lengths.tolist()) == ([2, 3, 1, 2], [1, 0, 2, 1])
    assert len(encoded.take([])) == len(vocabulary.encode([])) == 0
    tokens, lengths = encoded.padded(np.array([2, -1, 0]), 3)
    assert (tokens.tolist(), lengths.tolist()) == ([[2, 0, 0], [0, 0, 0], [3, 1, 0]], [1, 0, 2])
    assert vocabulary.decode([3, 1, 2], "?") == "b?a"
