import pytest

from qlstm_jax.errors import InputError


def test_a_text_file_is_read_as_it_is(read):
    text = 'Well, "she said,\n\n    a <b> b\tc'
    assert read("lm", text + "\n", name="book.txt").text == text
    assert read("lm", text, name="book.csv", separator="none").text == text


def test_spaces_that_cannot_be_seen_change_nothing(read):
    odd = "one\xa0two \n  \n  three\u2009four\t\n "
    assert read("lm", odd, name="book.txt").text == "one two\n\n  three four"
    assert read("lm", odd, name="book.txt", separator="none").text == odd


def test_a_long_text_in_an_old_encoding_is_recognised(read):
    text = "Было уже совсем темно, когда они вышли из дома и пошли по длинной улице к реке.\n" * 30
    found = read("lm", text.encode("cp1251"), name="book.txt")
    assert found.text == text.rstrip()
    assert "read as cp1251" in found.notes[0]


def test_a_table_gives_its_column_of_text(read):
    content = 'sentence\tlabel\nOne<br />two\t1\n\t0\n"three\nfour"\t0\n'
    assert read("lm", content, name="table.txt").text == "One two\nthree\nfour"


def test_too_little_text(read):
    with pytest.raises(InputError, match=r"book\.txt: too little text"):
        read("lm", "short", name="book.txt", training=True)
