"""Files that the user names for output. One may replace only an earlier output of its kind.

Each kind maps its endings to a pattern, by which a file that we wrote is known again.
"""

import errno
import os
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from qlstm_jax.console import option, user_path
from qlstm_jax.errors import InputError, TrainingError
from qlstm_jax.storage.folder import belongs_to_a_run
from qlstm_jax.storage.writing import replace_whole

_PAGE = rb'<!doctype html>\n<html lang="en"><head><meta charset="utf-8"><meta http-equiv="Content-S'
_HEADINGS = (
    rb'(text|id|id,step),label(,p_[^,\n]*|,"p_([^"]|"")*")+',
    rb"(\w+,)*step,(\w+,)*forecast(,(lower|upper)_[\d.]+)*",
    rb"id,(step,)?value|prompt,continuation|source,prediction|sentence,word,tag,probability",
)

PAGE = {".html": _PAGE, ".htm": _PAGE}
PICTURE = {
    ".png": rb"\x89PNG.{0,99}Software\0Matplotlib",
    ".svg": rb"<\?xml.{0,999}<dc:title>Matplotlib",
    ".pdf": rb"%PDF-1\.4\n%\xac\xdc \xab\xba\n",  # a paper that holds a plot names matplotlib too
}
TABLE = {
    ".csv": rb"model,seeds,",
    ".md": rb"\| model \| seeds \|(?!.*\n[^|\n])",  # and no line of prose
    ".tex": rb"\\begin\{tabular\}\S*\s+\\toprule\s+model & seeds.*\\end\{tabular\}\s*\Z",
}
PREDICTIONS = {".csv": rb"(%b)\r?\n" % b"|".join(_HEADINGS)}
QASM = {".qasm": rb"OPENQASM 2\.0;.*\n// inputs: "}

_ENDING = re.compile(r"\.(?!(txt|dat|out|tmp)$)\d?[a-z]\w*")
"""An ending that promises a format, as those of ``a.txt`` and ``rate-0.01`` do not."""
_READ = 2**24
_DISK_FAULTS = errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO
_STREAM = re.compile(r"/dev/(stdout|stderr|fd/\d+)")


def is_page(path: Path) -> bool:
    """Whether there is a file here, and it is a page that we wrote."""
    with suppress(OSError), path.open("rb") as file:
        return bool(re.match(_PAGE, file.read(len(_PAGE))))
    return False


class Output:
    """A file to be written. It is refused here, before any work is done, or it is safe to write.

    ``kind`` is one of the kinds above, or several joined by ``|``. ``inputs`` are what the command
    reads; those that are not paths are passed over.
    """

    def __init__(self, out: object, kind: Mapping[str, bytes], *inputs: object) -> None:
        if not isinstance(out, str | os.PathLike):
            raise InputError(f"out is a {type(out).__name__}, but it must be a file's path")
        self.path = user_path(out)
        self.ending = self.path.suffix.lower()
        """The format to write. A kind that has only one needs no ending in the file's name."""
        with self._explaining():
            self._check_place(inputs)
        if self.ending not in kind:
            if _ENDING.fullmatch(self.ending) or len(set(kind.values())) > 1:
                endings = " or ".join(", ".join(kind).rsplit(", ", 1))
                raise InputError(f"cannot write {self.path}: its name must end in {endings}")
            self.ending = next(iter(kind))
        self._ours = re.compile(kind[self.ending], re.DOTALL)
        with self._explaining():
            self._check_content()

    def write(self, content: str | bytes) -> None:
        """Write the file whole or not at all, and the folders above it."""
        encoded = content.encode(errors="replace") if isinstance(content, str) else content
        with self._explaining():
            self._check_content()  # again, since the work may have taken hours
            self.path.parent.mkdir(parents=True, exist_ok=True)
            exists = self.path.exists()
            if _STREAM.fullmatch(str(self.path)) or (exists and not self.path.is_file()):
                self.path.write_bytes(encoded)  # a pipe or a terminal cannot be replaced
                return
            if exists:
                self.path.open("ab").close()  # a rename would pass over its being read-only
            target = Path(os.path.realpath(self.path))
            replace_whole(target, encoded, f".{uuid.uuid4().hex}.tmp")

    def _check_place(self, inputs: tuple[object, ...]) -> None:
        out = self.path
        if out.is_dir():
            raise InputError(f"{option('out')} is the folder {out}; name a file")
        if belongs_to_a_run(out):
            raise InputError(f"this would overwrite {out}, a part of a run; choose another path")
        for source in (source for source in inputs if isinstance(source, str | os.PathLike)):
            path = user_path(source)
            same = out.resolve() == path.resolve()
            with suppress(OSError):  # a hard link, or a file in a folder of classes, if both exist
                same |= any(map(path.samefile, [out, *out.resolve(strict=True).parents]))
            if same:
                raise InputError(
                    f"{option('out')} would overwrite the input {source}; choose another file"
                )

    def _check_content(self) -> None:
        if not self.path.is_file():  # a pipe or a terminal holds nothing to lose
            return
        with self.path.open("rb") as file:
            content = file.read(_READ)
        if content and not self._ours.match(content):
            raise InputError(
                f"this would overwrite {self.path}, which is not an earlier output of the same "
                "kind; choose another path, or delete that file first"
            )

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError) as error:  # before Python 3.13, the second is a link's loop
            cause = getattr(error, "strerror", error)
            if getattr(error, "errno", None) in _DISK_FAULTS:
                raise TrainingError(
                    f"could not write {self.path} ({cause}); any earlier file is intact. Make "
                    "room, or choose another path"
                ) from None
            raise InputError(f"cannot write {self.path}: {cause}; choose another path") from None
