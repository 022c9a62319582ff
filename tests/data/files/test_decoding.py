"""A file in a common encoding is read right, or refused with the flag that names its encoding."""

import pytest

from qlstm_jax.data.files.decoding import decode
from qlstm_jax.data.notes import Notes
from qlstm_jax.errors import InputError

WESTERN = ["Temp (°C)", "£5", "5 €", "m²", "Größe", "città", "ações", "“so” – it’s", "été"]
CYRILLIC = ["год", "да", "руб.", "Цена", "хороший фильм", "Київ і Львів"]
ENGLISH = "a long and ordinary line of text,1\n"


def texts(phrase):
    """The phrase alone, repeated, and once at the start or the end of a long file."""
    line = f"{phrase},0\n"
    return [line, line * 300, line + ENGLISH * 9000, ENGLISH * 9000 + line]


def read(text, encoding, given=None):
    return decode(text.encode(encoding), "a.csv", given, Notes()).open().read()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_unicode(encoding):
    for text in texts("text: " + " ".join([*WESTERN, *CYRILLIC, "很好 😀"])):
        assert read(text, encoding) == text


@pytest.mark.parametrize("phrase", WESTERN)
def test_western(phrase):
    for text in texts(phrase):
        assert read(text, "cp1252") == text


@pytest.mark.parametrize(
    ("encoding", "phrase"),
    [
        *(("cp1251", phrase) for phrase in CYRILLIC),
        ("cp1250", "Skvělý film, vřele doporučuji"),
        ("cp1250", "Nagyszerű film, erősen ajánlom"),
        ("cp1250", "Świetny film, gorąco polecam"),
        ("cp1250", "Wartość"),
        ("cp1254", "Çok sıkıcı ve kötü, beğenmedim"),
        ("cp1253", "πολύ καλή ταινία"),
        ("cp932", "とても良い映画"),
    ],
)
def test_other_code_pages(encoding, phrase):
    for text in texts(phrase):
        assert read(text, encoding) == text


def test_damaged_utf8_is_taken_for_no_code_page():
    with pytest.raises(InputError, match="line 3: this is not text in utf-8"):
        decode("café\ncrème\n".encode() + b"th\xe9\n", "a.csv", None, Notes())


def test_unmarked_utf16_that_is_also_valid_utf8():
    assert read("хороший фильм,1\n", "utf-16-le") == "хороший фильм,1\n"


@pytest.mark.xfail(reason="with no other accents to go by, chardet chooses another code page")
@pytest.mark.parametrize("phrase", ["non è così", "naïve", "PM10 (µg/m³)"])
def test_western_phrases_that_fit_other_code_pages(phrase):
    assert read(f"{phrase},0\n", "cp1252") == f"{phrase},0\n"


def test_a_note_shows_the_words_and_the_flag_settles_them():
    decode("Größe,Höhe\n".encode("cp1252"), "a.csv", None, notes := Notes())
    assert "as in 'Größe', 'Höhe'; --encoding" in notes[0]
    assert read("µg/m³,naïve\n", "cp1252", "cp1252") == "µg/m³,naïve\n"


def test_the_start_of_a_binary_format_is_no_reason_to_refuse_text():
    assert read("BM,ID3é\n1,2\n", "utf-8") == "BM,ID3é\n1,2\n"


def test_a_byte_order_mark_outranks_the_flag():
    assert read("café\n", "utf-8-sig", "cp1252") == "café\n"
