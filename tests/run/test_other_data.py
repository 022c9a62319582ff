"""Reading other data for a run that trained on some file."""

import pytest

from qlstm_jax import InputError, tasks
from qlstm_jax.run.other_data import reading_settings
from qlstm_jax.storage.record import Record
from qlstm_jax.tasks import resolve
from qlstm_jax.tasks.classify.reading import read_texts
from qlstm_jax.tasks.seq2seq.reading import read_sources


@pytest.fixture
def after(write):
    """Another file, and the settings that it is read with after training on ``content``."""

    def after(task, content, other, given=(), name="other.csv", **settings):
        path, chosen = write(content), resolve(task, **settings)
        columns = tasks.load(task, path, chosen, training=False).columns
        record = Record(task, chosen, tasks.locate(task, path), "", columns=columns)
        assert reading_settings(record, path, {}).encoding == chosen.encoding
        return (other := write(other, name)), reading_settings(record, other, dict(given))

    return after


def test_a_new_file_is_read_with_the_flags_of_the_run(after):
    content = "day;y\n01.02.20;1.287\n02.02.20;1.301\n"
    how = {"decimal": ",", "date_order": "dmy", "repeated": "last"}
    found = tasks.load(
        "forecast", *after("forecast", content, content + "02.02.20;1.500\n", **how), training=False
    )
    assert found.values[:, 0].tolist() == [1287, 1500]
    assert str(found.dates[0].date()) == "2020-02-01"
    other = after("forecast", content, content, {"decimal": "."}, **how)
    assert tasks.load("forecast", *other, training=False).values[0, 0] == 1.287
    content = "text,label\nè,a\nb,b\n".encode("cp1252")
    assert read_texts(*after("classify", content, content, encoding="cp1250"))[0] == ["č", "b"]


def test_a_layout_is_kept_unless_it_finds_none_of_the_columns(after):
    clean = "date,y\n2020-01-01,1\n2020-01-02,2\n2020-01-03,4\n2020-01-04,3\n"
    content = "a,b\n7,8\n" + clean.replace("-", "")
    for other in (content, clean):
        found = after("forecast", content, other, header_line=3, date_format="%Y%m%d")
        assert tasks.load("forecast", *found, training=False).values[:, 0].tolist() == [1, 2, 4, 3]


def test_a_file_of_another_form_is_not_misread_by_the_flags_of_the_run(after):
    content = "label;text\n1;café\n0;thé\n".encode("cp1252")
    how = {"encoding": "cp1252", "separator": ";", "header": "yes", "text_column": "2"}
    other = after("classify", content, "crème\nbad\nfine\n", name="new.txt", **how)
    assert read_texts(*other)[0] == ["crème", "bad", "fine"]
    other = after("classify", content, "review,id\ngood film,1\ndull film,2\n", **how)
    assert read_texts(*other)[0] == ["good film", "dull film"]


def test_detected_columns_are_preferred_by_name(after):
    files = "en,fr\ncat,chat\ndog,chien\n", "fr,en\noui,yes\nnon,no one\n"
    assert read_sources(*after("seq2seq", *files))[0] == ["yes", "no one"]
    assert tasks.load("seq2seq", *after("seq2seq", *files), training=False).targets == [
        "oui",
        "non",
    ]
    swapped = after("seq2seq", *files, {"source_column": "fr"})
    assert tasks.load("seq2seq", *swapped, training=False).targets == ["yes", "no one"]


def test_numbered_features_are_found_by_name_and_must_be_there(after):
    content, how = "a,b\n1,5\n2,7\n4,6\n", {"target": "1", "features": ["2"]}
    other = after("forecast", content, "b,a\n5,1\n7,2\n6,4\n", **how)
    assert tasks.load("forecast", *other, training=False).names == ["a", "b"]
    with pytest.raises(InputError, match="no column 'b'; give --features"):
        tasks.load("forecast", *after("forecast", content, "a\n1\n2\n", **how), training=False)


def test_a_model_of_a_column_is_scored_on_plain_text(after):
    other = after(
        "lm", "id,body\n1,a b\n2,c d\n", "So, it goes\n", name="a.txt", text_column="body"
    )
    assert tasks.load("lm", *other, training=False).text == "So, it goes"
