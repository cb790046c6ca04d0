"""A sweep of one-second members on one worker and on two, each of one thread. The times are the whole command's."""

import csv
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import duration, header, once, print_tables, row

CASE = """
grid = {{ x = {{ range = [-2.5, 2.5], cells = 128 }}, y = {{ range = [-3, 3], cells = 128 }} }}
parameters.centre = 0
equation = {{ potential = "(x^2 - 1)^2 + (y - x*sin(t))^2/2", beta = 0.6 }}
initial.gaussian = {{ mean = [-1, "centre"], std = 0.3 }}
time = {{ end = {end}, frames = 5 }}
"""


def sweep(end: float, members: int, workers: int) -> tuple[float, float]:
    """The seconds of the command, and of its median member."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "case.toml").write_text(CASE.format(end=end))
        vary = "parameters.centre=" + ",".join(str(place / 1000) for place in range(members))
        command = [sys.executable, "-m", "fpsolve", "sweep", "case.toml", "--vary", vary, "-o", "."]
        environment = os.environ | {"FPSOLVE_THREADS": str(workers)}
        _, seconds = once(lambda: subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True))
        with Path(folder, "summary.csv").open(newline="") as file:
            return seconds, statistics.median(float(member["seconds"]) for member in csv.DictReader(file))


def workers(members: int = 64) -> None:
    end = 1.0
    for _ in range(2):  # towards members of one second; this also fills Numba's cache
        end /= sweep(end, 3, 1)[1]
    (one, member), (two, _) = sweep(end, members, 1), sweep(end, members, 2)
    header("Members", "One member", "One worker", "Two workers", "Faster by")
    row([str(members), *map(duration, (member, one, two)), f"{one / two:.2f}×"])


if __name__ == "__main__":
    print_tables({"workers": workers})
