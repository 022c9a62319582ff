"""Tables that are not delimited text: JSON, Parquet, Feather and folders of classes."""

import io
import json
import re
from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from itertools import accumulate, islice
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd

from qlstm_jax.data import limits
from qlstm_jax.data.files.decoding import Text, decode
from qlstm_jax.data.files.opening import PARQUET, read_bytes
from qlstm_jax.data.notes import Notes
from qlstm_jax.data.tables.dates import is_date
from qlstm_jax.data.tables.numerals import StoredNumber
from qlstm_jax.data.wording import count, some
from qlstm_jax.errors import InputError

_COMMENT = re.compile(r"(?m)^(#|//|```).*")
_JSON_START = re.compile(r'\s*(\[\s*)?(\{\s*"[^"\n]*"\s*:|\[\s*"[^\n]*"\s*[,\]])')
_NEXT_VALUE = re.compile(r"[^\s,]")
_EPOCH_UNITS = {"s": 1e8, "ms": 1e10, "us": 1e13, "ns": 1e16}


class Nested(str):
    """A cell that holds a list or an array. ``words`` joins its items, if all are strings."""

    words: str | None = None


def as_cell(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, list | tuple | pd.Series) or getattr(value, "shape", None):
        cell, items = Nested(value), cast(Iterable[object], value)
        if all(isinstance(item, str) for item in items):
            cell.words = " ".join(map(str, items))
        return cell
    is_number = isinstance(value, int | float | Decimal | np.number) and not isinstance(value, bool)
    return StoredNumber(value) if is_number else str(value)


def is_json(text: Text) -> bool:
    return bool(_JSON_START.match(_COMMENT.sub("", text.open().read(4096))))


def read_json(text: Text, notes: list[str]) -> tuple[pd.DataFrame, pd.Index | None]:
    """JSON Lines with each row's line, or else one JSON document."""
    content, comments = _COMMENT.subn("", text.open().read())
    if comments:
        notes.append(f"skipped {count(comments, 'comment line')}")
    values: list = []
    decoder, lines, start, end = json.JSONDecoder(strict=False), [1], 0, 0
    while found := _NEXT_VALUE.search(content, end):
        lines.append(lines[-1] + content.count("\n", start, found.start()))
        start = found.start()
        try:
            value, end = decoder.raw_decode(content, start)
            if values and "\n" in content[start:end]:
                raise json.JSONDecodeError("the record runs on to another line", content, start)
        except (ValueError, RecursionError) as error:
            line = lines[-1] if values else getattr(error, "lineno", 1)
            raise InputError(f"{text.name}, line {line}: not valid JSON{_why(error)}") from None
        values.append(value)
    if len(values) > 1:
        return _records(values), pd.Index(lines[1:], name="line")
    frame = _document(values[0]) if isinstance(values[0], dict) else _records(values[0])
    keys = pd.to_numeric(frame.index.to_series(), errors="coerce")
    # pandas writes dates as the time since 1970, in a unit that only their size shows.
    if keys.notna().all() and _EPOCH_UNITS["s"] < (size := keys.abs().max()) < 4e18:
        unit = [unit for unit, least in _EPOCH_UNITS.items() if size > least][-1]
        frame.index = pd.Index(keys.to_numpy("int64").astype(f"datetime64[{unit}]"))
    return frame, None


def _why(error: Exception) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return " (too large); correct it"
    # Python points at the bracket after such a comma, and from 3.13 at the comma itself.
    if re.match(r",\s*[}\]]", error.doc[len(error.doc[: error.pos + 1].rstrip("}] \t\n")) - 1 :]):
        return ", since a comma follows the last item; remove it"
    return f" ({error.msg}); correct it, or check that the file is not cut short"


def _names_rows(keys: Iterable[str]) -> bool:
    return all(re.fullmatch(r"-?\d+", key) or is_date(key) for key in islice(keys, 20))


def _has_a_row_a_key(document: dict) -> bool:
    """Whether an object is pandas' ``index`` form. In its ``columns`` form, a key is a column."""
    first = next(iter(document.values()), None)
    if not isinstance(first, dict):
        return _names_rows(document) and (not isinstance(first, list) or len(document) > len(first))
    if _names_rows(document) != _names_rows(first):
        return _names_rows(document)
    return len(document) > len(first)


def _document(document: dict) -> pd.DataFrame:
    """The table in a JSON object: its one list of records, or one of the forms of pandas."""
    parts = list(document.values())
    lists = [part for part in parts if isinstance(part, list)]
    names = document.get("columns", [document["name"] or 0] if "name" in document else None)
    if len(lists) == 1 and all(isinstance(item, dict) for item in lists[0]):
        return _records(lists[0])
    if isinstance(names, list) and isinstance(document.get("data"), list) and len(lists) > 1:
        rows = [row if isinstance(row, list) else [row] for row in document["data"]]
        records = [dict(zip(map(str, names), row, strict=False)) for row in rows]
        return _records(records, document.get("index"))
    if _has_a_row_a_key(document):
        return _records(parts, list(document))
    if all(isinstance(part, list | dict) for part in parts):
        columns = {name: pd.Series(part, dtype=object) for name, part in document.items()}
        frame = pd.concat(columns, axis=1, sort=False)
        return _records(frame.to_dict("records"), frame.index.tolist())
    return _records([document])


def _records(records: list, index: object = None) -> pd.DataFrame:
    """Nested keys become ``outer.inner``, and keys that differ only in case become one."""

    def flat(record: object) -> dict:
        if not isinstance(record, dict):
            return dict(enumerate(record if isinstance(record, list) else [record], start=1))
        cells: dict[str, object] = {}
        for name, cell in record.items():
            if isinstance(cell, dict):
                cells |= {f"{name}.{inner}": value for inner, value in cell.items()}
            else:
                cells[spelling.setdefault(name.strip().casefold(), name)] = cell
        return cells

    spelling: dict[str, str] = {}
    keys = list(map(str, index)) if isinstance(index, list) and len(index) == len(records) else None
    return pd.DataFrame(map(flat, records), keys, dtype=object)


def read_arrow(data: bytes, name: str, notes: Notes) -> pd.DataFrame:
    """A Parquet or Feather file. Its size is checked before the whole is decompressed."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    notes.decided["format"] = "Parquet" if data.startswith(PARQUET) else "Feather"
    try:
        if data.startswith(PARQUET):
            meta = pq.read_metadata(pa.BufferReader(data))
            limits.check(name, meta.num_rows, limits.ROWS, "rows")
            limits.check(name, meta.num_columns, limits.COLUMNS, "columns", "remove some")
            sizes = (meta.row_group(i).total_byte_size for i in range(meta.num_row_groups))
        else:
            file = pa.ipc.open_file(data)
            sizes = (file.get_batch(i).nbytes for i in range(file.num_record_batches))
        for size in accumulate(sizes):
            limits.check(name, size, limits.FILE_BYTES, "bytes, uncompressed")
        return pd.read_parquet(io.BytesIO(data)) if data.startswith(PARQUET) else file.read_pandas()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{name} is damaged or cut short ({error}); copy it again") from None


def read_folder(folder: Path, encoding: str | None, notes: list[str]) -> pd.DataFrame:
    """One text a file, labelled by its folder. The index names the files."""
    parts = [path for path in _listing(folder) if path.is_dir()]
    if parts and all(path.name.lower() in ("train", "test", "val", "dev") for path in parts):
        notes.append(
            f"read {some(path.name for path in parts)} as one set, which is split afresh; "
            "name one of these folders to read only that"
        )
    else:
        parts = [folder]
    files, skipped = [], Counter[str]()
    for label in (path for part in parts for path in _listing(part) if path.is_dir()):
        for file in _listing(label):
            if label.name == "unsup":  # IMDB's reviews without a label
                skipped["unlabelled file"] += 1
            elif not file.is_file() or not re.fullmatch(r"\.te?xt|\.?\d*", file.suffix.lower()):
                skipped["non-text item"] += 1
            else:
                files.append(file)
    limits.check(folder, sum(file.stat().st_size for file in files), limits.FILE_BYTES, "bytes")
    encodings = Notes()
    texts = (decode(read_bytes(file), str(file), encoding, encodings) for file in files)
    rows = [(text.open().read(), Path(text.name).parent.name) for text in texts]
    if not rows:
        raise InputError(
            f"{folder} is a folder with no folder of .txt files in it; name a file, or a folder "
            "that has one folder for each class"
        )
    notes += [f"skipped {count(times, what)}" for what, times in skipped.items()]
    notes += [f"{count(times, 'file')}: {note}" for note, times in Counter(encodings).items()]
    index = pd.Index([file.relative_to(folder).as_posix() for file in files], name="file")
    return pd.DataFrame(rows, index, ["text", "label"], dtype=object)


def _listing(folder: Path) -> list[Path]:
    try:
        entries = sorted(folder.iterdir(), key=str)  # Windows would ignore the case
        return [x for x in entries if not x.name.startswith((".", "__MACOSX"))]
    except OSError as error:
        raise InputError(f"{folder} cannot be read: {error.strerror}") from None
