"""Builds the CPU kernel and the GPU kernel's launcher. All other packaging is in pyproject.toml."""

import sys
from importlib.util import find_spec
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ENGINES = Path("qlstm_jax/engines")
# From Python 3.15 on, the headers are newer than the jaxlib that an older Python may have.
OLDEST_PYTHON = "cp311" if sys.version_info < (3, 15) else "cp315"


def library(name: str, sources: list[Path], headers: list[Path]) -> Extension:
    return Extension(
        f"qlstm_jax.engines.{name}._native",
        sources=[source.as_posix() for source in sources],
        depends=[header.as_posix() for header in headers],
        include_dirs=[str(Path(find_spec("jaxlib").origin).parent / "include")],
        extra_compile_args=["-std=c++17", "-O3", "-g0", "-fno-math-errno", "-fvisibility=hidden"],
        extra_link_args=["-pthread", "-ldl"] if sys.platform == "linux" else [],
        language="c++",
        py_limited_api=True,  # loaded by ctypes, so it serves every Python version
        optional=True,  # with no compiler the install succeeds, and `polynomial` runs
    )


class BuildInPlaceToo(build_ext):
    """After `pip install .`, a Python that starts in the checkout imports the source, and not the
    installed copy. So the source gets the libraries too."""

    def run(self) -> None:
        super().run()
        if not self.inplace:
            self.copy_extensions_to_source()


HEADERS = [*ENGINES.glob("cpu/**/*.h"), *ENGINES.glob("formulas/*.h")]
LIBRARIES = [
    library("cpu", sorted(ENGINES.glob("cpu/**/*.cc")), sorted(HEADERS)),
    library("gpu", [ENGINES / "gpu/host/launcher.cc"], []),
]

setup(
    # MSVC has neither these flags nor the vector extensions that the kernel is written in.
    ext_modules=[] if sys.platform == "win32" else LIBRARIES,
    cmdclass={"build_ext": BuildInPlaceToo},
    options={"bdist_wheel": {"py_limited_api": OLDEST_PYTHON}},
)
