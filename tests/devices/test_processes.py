"""One grid over two real processes on loopback, and how a process finds its place."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import fpsolve as fp
from fpsolve.devices.launchers import Launch, find_launch
from fpsolve.runs.teamwork import require_one_case, telling_of_refusal

CASE = {
    "grid": {"x": {"range": [-4, 4], "cells": 45}},
    "equation": {"potential": "x^2/2", "beta": 0.8},
    "initial": {"gaussian": {"mean": 1, "std": 0.5}},
    "time": {"end": 2, "frames": 60},
}


@contextmanager
def two_processes():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [sys.executable, "-m", "fpsolve", "run", "case.toml", "-o", "case.h5", "--resume", "--engine", "jax"]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "1", "JAX_COMPILATION_CACHE_DIR": "compiled"}
    environment |= {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0", "SLURM_STEP_NUM_TASKS": "2"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    every = [
        subprocess.Popen([*command, "--coordinator", address], env=environment | {"SLURM_PROCID": k}, **pipes)
        for k in "01"
    ]
    try:
        yield every
    finally:
        for each in every:
            each.kill()
            each.communicate()


def test_the_survivor_exits_3_and_the_run_goes_on_from_both_checkpoints():
    Path("case.toml").write_text(tomli_w.dumps(CASE))
    with two_processes() as (first, second):
        while not (Path("case.h5.checkpoint").exists() and Path("case.h5.checkpoint.1").exists()):
            assert first.poll() is None, first.stdout.read()
            time.sleep(0.005)
        first.kill()
        assert "--resume goes on" in second.communicate(timeout=100)[0]
        assert second.returncode == 3
    kept = fp.load("case.h5").density.copy()
    assert 0 < len(kept) < 60
    with two_processes() as every:
        printed = [each.communicate(timeout=100)[0] for each in every]
        assert [each.returncode for each in every] == [0, 0], printed
    assert "JAX on 2 CPU devices" in printed[0] and "solved again" not in printed[0]
    result = fp.load("case.h5")
    assert np.array_equal(result.density[: len(kept)], kept)
    assert result.density == approx(fp.run(CASE).density, abs=1e-9)
    assert not list(Path().glob("*.checkpoint*"))


def test_a_port_that_is_taken_is_refused(program):
    Path("case.toml").write_text(tomli_w.dumps(CASE))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        options = "--coordinator", f"127.0.0.1:{taken.getsockname()[1]}", "--processes", 2, "--process-id", 0
        assert "cannot listen" in program("run", "case.toml", *options, status=2)
        assert "only jax" in program("run", "case.toml", "--engine", "fipy", *options, status=2)


def test_processes_with_different_cases_are_refused():
    team = SimpleNamespace(gather=lambda own: np.array([own, own, [0]]))
    with pytest.raises(fp.InputError, match="process 2 has another case"):
        require_one_case(team, "digest")


def test_the_others_hear_at_once_if_process_0_cannot_write():
    sent = []
    with pytest.raises(PermissionError), telling_of_refusal(SimpleNamespace(gather=sent.append)):
        raise PermissionError
    with pytest.raises(fp.InputError, match="process 0 cannot write"):
        require_one_case(SimpleNamespace(gather=lambda own: np.array([*sent, own])), "digest")


SLURM = {"SLURM_STEP_NUM_TASKS": "8", "SLURM_STEP_NUM_NODES": "2", "SLURM_PROCID": "6", "SLURM_LOCALID": "2"}
MPI = {"OMPI_COMM_WORLD_SIZE": "4", "OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_LOCAL_SIZE": "1"}


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        (SLURM | {"SLURM_STEP_NODELIST": "gpu[03-05,09]-ib,cpu1"}, ("gpu03-ib", 8, 6, 2)),
        (SLURM | {"SLURM_STEP_NODELIST": "a,b[1-2]", "CUDA_VISIBLE_DEVICES": "0"}, ("a", 8, 6, None)),
        (SLURM | {"SLURM_STEP_NODELIST": "a,b", "CUDA_VISIBLE_DEVICES": "0,1"}, ("a", 8, 6, 0)),
        (SLURM | {"SLURM_STEP_NUM_NODES": "1", "SLURM_STEP_NODELIST": "a"}, ("127.0.0.1", 8, 6, 2)),
        (SLURM | MPI | {"OMPI_MCA_orte_hnp_uri": "15.0;tcp://node7,node7b:4711"}, ("node7", 4, 3, None)),
    ],
)
def test_a_launcher_says_which_process_this_is(environment, expected):
    host, _, *numbers = find_launch(None, None, None, environment)
    assert (host, *numbers) == expected


def test_a_process_is_alone_unless_it_is_told_otherwise():
    assert find_launch(None, None, None, {"SLURM_NTASKS": "8", "SLURM_PROCID": "0"}) is None  # a batch script
    assert find_launch("[::1]:7", None, 1, MPI) == Launch("::1", 7, 4, 1)


@pytest.mark.parametrize(
    ("options", "environment", "complaint"),
    [
        (("a:1", 2, None), {}, "together"),
        (("a:1", 2, 2), {}, "from 0 to 1"),
        (("a:1", 0, 0), {}, "from 1 to"),
        (("a:70000", 2, 0), {}, "HOST:PORT"),
        ((None, None, None), MPI, "--coordinator: this is required"),
    ],
)
def test_refusals(options, environment, complaint):
    with pytest.raises(fp.InputError, match=complaint):
        find_launch(*options, environment)


@given(st.text("ab1:[].- \n", max_size=8))
def test_any_address_is_kept_as_it_is_or_refused(text):
    with suppress(fp.InputError):
        assert find_launch(text, 1, 0, {}).address.replace("[", "").replace("]", "") == text.replace("[", "").replace(
            "]", ""
        )
