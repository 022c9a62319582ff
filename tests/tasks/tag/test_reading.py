"""Tagged words, as treebanks and people write them."""

import gzip
from itertools import chain

import pandas as pd
import pytest

import qlstm_jax as qj
from qlstm_jax import tasks
from qlstm_jax.tasks.tag.reading import read_words

WORDS = [["#", "de", "el", "_"], ["東京", "é", "Total"]]
TAGS = [["SYM", "ADP", "DET", "X"], ["PROPN", "AUX", "NOUN"]]


def lines(form, between="\n"):
    return between.join(
        "".join(form.format(n=n, word=word, tag=tag) for n, (word, tag) in enumerate(pairs, 1))
        for pairs in map(zip, WORDS, TAGS)
    )


TWO = lines("{word}\t{tag}\n")
CONLLU = lines("{n}\t{word}\t_\t{tag}\tx{n}\t_\t0\tdep\t_\t_\n")
FORMS = {
    "tabs": TWO,
    "spaces": lines("{word}   {tag} \n"),
    "windows": ("\ufeff" + TWO.replace("\n", "\r\n")).encode(),
    "utf-16": TWO.encode("utf-16"),
    "gzip": gzip.compress(TWO.encode()),
    "decomposed": TWO.replace("é", "e\u0301"),
    "blank rows": "\n" + lines("{word}\t{tag}\n", "\t\n\n").rstrip(),
    "quoted": lines('"{word}"\t"{tag}"\n'),
    "quoted with spaces": lines('"{word}"  "{tag}" \n'),
    "header": "Token\tLabel\n" + TWO,
    "comments": "# made by hand\n" + lines("{word}\t{tag}\n", "\n# text = a\tb\n"),
    "2003": "-DOCSTART- -X- O\n\n# sent_id = 1\n" + lines("{word} NN I-NP {tag}\n"),
    "numbered": lines("{n}\t{word}\t{tag}\n"),
    "numbered in wide digits": lines("{n}\t{word}\t{tag}\n").replace("1", "１"),
    "sentence column": "sentence\tword\ttag\n"
    + "".join(f"{n}\t{w}\t{t}\n" for n in (0, 1) for w, t in zip(WORDS[n], TAGS[n], strict=True)),
    "conllu": "# text = del\n"
    + CONLLU.replace("2\tde", "2-3\tdel" + "\t_" * 8 + "\n2\tde")
    + "3.1\tis"
    + "\t_" * 8,
    "conllu with spaces": CONLLU.replace("\t", "  "),
    "conllu in wide digits": CONLLU.replace("\n\n", "\n").replace("1", "１"),
    "conllu with no blank line": CONLLU.replace("\n\n", "\n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_sentences(read, form):
    data = read("tag", FORMS[form], name="data.txt")
    assert (data.words, data.tags) == (WORDS, TAGS)


def test_a_table_names_its_sentences_or_leaves_a_row_blank(read):
    columns = {"Sentence #": ["s1", *[None] * 3, "s2", None, None], "Word": [*WORDS[0], *WORDS[1]]}
    frame = pd.DataFrame(columns | {"POS": "NN", "Tag": [*TAGS[0], *TAGS[1]]})
    files = (frame.to_csv(index=False, na_rep=gap) for gap in ("", "NA"))
    for source in (frame, *files, "word,tag\n" + lines("{word},{tag}\n")):
        data = read("tag", source)
        assert (data.words, data.tags) == (WORDS, TAGS)


def test_a_sentence_of_marks_that_is_its_own_id_stays_apart(read):
    ids, words = ["A b", "A b", "***", "..."], ["A", "b", "***", "..."]
    frame = pd.DataFrame({"sentence": ids, "word": words, "tag": [*"XYXY"]})
    assert read("tag", frame).words == [["A", "b"], ["***"], ["..."]]


def test_the_width_of_an_ids_digits_divides_no_sentence(read):
    ids = ["1", "１", "1", "１", "２", "2", "2"]
    frame = pd.DataFrame({"id": ids, "word": [*chain(*WORDS)], "tag": [*chain(*TAGS)]})
    assert read("tag", frame).words == WORDS


@pytest.mark.parametrize("between", ["\t", " "])
@pytest.mark.parametrize("quote", ['""', '\\"'], ids=["a spreadsheet", "R"])
def test_a_quoted_word_may_hold_a_space_or_a_quote(read, between, quote):
    text = f'"New York"{between}"PROPN"\n"{quote}"{between}"PUNCT"\n'
    assert read("tag", text, name="data.txt").words == [["New York", '"']]


def test_tabs_let_a_word_hold_a_space_and_a_word_may_have_no_tag(read):
    data = read("tag", "Hà Nội\tPROPN\n\u3000\tO\nx\t_\n\ny\t_\nz\t_\n", name="data.txt")
    assert (data.words, data.tags) == ([["Hà Nội", "\u3000", "x"]], [["PROPN", "O", ""]])


def test_a_tag_that_looks_like_a_slip_is_pointed_out(read):
    notes = read("tag", "a NOUN\nb NOUN\nc Noun\n", name="data.txt").notes
    assert "line 3: the tag 'Noun' may be 'NOUN'" in notes[-1]


@pytest.mark.parametrize("column", ["XPOS", "5"])
def test_another_column_may_hold_the_tags(read, column):
    assert read("tag", CONLLU, name="a.conllu", tag_column=column).tags[1] == ["x1", "x2", "x3"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TWO.replace("de\tADP", "de"), "line 2: 'de' has 1 column, but most lines have 2"),
        (TWO.replace("de\tADP", "de la"), "line 2: 'de la' has 1 column"),
        (TWO.replace("\t", " ").replace("東京", "東 京"), "line 6: .* has 3 columns"),
        (TWO.replace("#\tSYM", "#tag"), "line 1: '#tag' has 1 column"),
        (CONLLU[:-5], "line 8: .* has 8 columns, but most lines have 10"),
        (CONLLU.replace("2\tde", "x\tde"), "line 2: 'x' is not a word's number"),
        ("# only\n\n", "holds no words"),
        ("a\nb\n", "no tags beside its words"),
        ("N\ta\nN\tb\nN\tc\n", "far more different tags than words"),
        ("a\t_\nb\t_\n", "holds no tags"),
        (TWO.replace("\n", "\n\n"), "every sentence has one word"),
        (TWO.replace("\n\n", "\n"), r"too few sentences \(1\)"),
    ],
)
def test_a_faulty_file_is_refused_by_its_line(read, text, message):
    with pytest.raises(qj.InputError, match=message):
        read("tag", text, name="data.txt", training=True)


@pytest.mark.parametrize(
    "text",
    [
        TWO,
        FORMS["spaces"],
        FORMS["quoted with spaces"],
        CONLLU,
        lines("{word}\n"),
        "\n".join(map(" ".join, WORDS)),
    ],
    ids=["tabs", "spaces", "quoted", "conllu", "a word a line", "a sentence a line"],
)
def test_a_file_to_predict_on_needs_no_tags(write, text):
    known = {*TAGS[0], *TAGS[1]}
    assert read_words(write(text, "new.txt"), tasks.resolve("tag"), known)[0] == WORDS


def test_a_full_stop_that_is_also_a_tag_does_not_make_a_sentence_one_word(write):
    path, known = write("The dog barks .\nA cat sleeps .\n", "new.txt"), {"DT", "NN", "VBZ", "."}
    assert list(map(len, read_words(path, tasks.resolve("tag"), known)[0])) == [4, 4]


def test_a_no_break_space_is_part_of_a_word_in_predicting_as_in_training(read, write):
    words = ["de", "10\xa0000", "km"]
    assert read("tag", "".join(f"{word} X\n" for word in words), name="a.txt").words == [words]
    path = write(" ".join(words) + "\n", "new.txt")
    assert read_words(path, tasks.resolve("tag"), {"X"})[0] == [words]


def test_a_table_of_whole_sentences_is_not_read_as_words():
    frame = pd.DataFrame({"text": ["The dog barks .", "A cat sleeps ."]})
    with pytest.raises(qj.InputError, match="is more than a word"):
        read_words(frame, tasks.resolve("tag"), {"NOUN"})
