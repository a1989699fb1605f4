"""Functions for the supervisor's workers to call."""

import os
import time
from pathlib import Path


def count(file, until):
    with open(file, "a") as calls:
        print(os.environ.get("WORD"), os.getcwd(), file=calls)
    return len(Path(file).read_text().splitlines()) >= until


def wait_for(file):
    with open(f"{file}.pids", "a") as pids:
        print(os.getpid(), file=pids)
    while not os.path.exists(file):
        time.sleep(0.02)
    return True
