"""Install into .venv and train on the IMDB reviews. Flags go on to `qlstm train classify imdb`."""

import subprocess
import sys

from installing.environment import PYTHON, cuda_extra, install

if __name__ == "__main__":
    cuda = cuda_extra()
    install("demo", *([cuda] if cuda else []))
    command = [PYTHON, "-m", "qlstm_jax", "train", "classify", "imdb", *sys.argv[1:]]
    with subprocess.Popen(command) as training:
        while training.returncode is None:
            try:
                training.wait()
            except KeyboardInterrupt:  # the training got it too, and is saving
                continue
    sys.exit(training.returncode)
