"""A client of the user's Dask cluster, or of one that lasts as long as the sweep."""

import logging
import os
import pkgutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import dask.config
import psutil
from distributed import Client, LocalCluster, Security
from distributed.utils import silence_logging_cmgr

from fpsolve.errors import InputError, SolverError
from fpsolve.version import VERSION

CONNECT_SECONDS = 5
_SILENT = logging.CRITICAL + 1  # Dask logs a traceback for each failure that we report in a line
_LOOPBACK = "127.0.0.1"
_THREAD_LIMITS = ("FPSOLVE_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


@contextmanager
def local_cluster(workers: int, threads: int) -> Iterator[Client]:
    """Each worker is a process that solves one member at a time on `threads` threads, and is restarted if it dies.

    They start from Dask's command line. Started from here, they would import the user's script again, and share its
    Ctrl-C. Should this process be killed, they end with its scheduler.

    Dask runs whatever a client sends, and other users of this machine can reach its ports. So each side must show a
    key that was made for this cluster alone.
    """
    # Even with no dashboard, the scheduler and the workers serve HTTP to anyone, by default on every interface.
    http, security = f"{_LOOPBACK}:0", Security.temporary()
    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="fpsolve-", ignore_cleanup_errors=True))
        stack.enter_context(dask.config.set({"temporary-directory": scratch, "distributed.scheduler.http.routes": []}))
        scheduler = {"dashboard": False, "dashboard_address": http, "worker_ttl": "1000 hours"}
        cluster = LocalCluster(
            n_workers=0,
            host=_LOOPBACK,
            protocol="tls",
            security=security,
            scheduler_kwargs=scheduler,
            silence_logs=_SILENT,
        )
        stack.enter_context(cluster)
        command = [sys.executable, "-P", "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        command += ["--host", _LOOPBACK, "--no-dashboard", "--dashboard-address", http, "--local-directory", scratch]
        command += ["--nworkers", str(workers), "--nthreads", "1", "--memory-limit", "0", "--death-timeout", "30"]
        command += _key_options(security, Path(scratch))
        environment = os.environ | dict.fromkeys(_THREAD_LIMITS, str(threads))
        environment["DASK_DISTRIBUTED__WORKER__HTTP__ROUTES"] = "[]"
        environment["PYTHONPATH"] = os.pathsep.join(sys.path)
        log = stack.enter_context(Path(scratch, "log").open("a+", errors="replace"))
        nanny = psutil.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
        stack.callback(_end, nanny)
        while not cluster.scheduler.workers:
            if nanny.poll() is not None:
                log.seek(0)
                raise SolverError(f"Dask's workers did not start: {log.read().strip()[-300:]}")
            time.sleep(0.02)
        yield stack.enter_context(closing(Client(cluster, set_as_default=False)))


def _key_options(security: Security, private: Path) -> list[str]:
    """Anyone can read a command line, so it names files, in a folder that only this user can open."""
    certificate, key = private / "certificate.pem", private / "key.pem"
    certificate.write_text(security.tls_worker_cert)
    key.write_text(security.tls_worker_key)
    return ["--tls-ca-file", str(certificate), "--tls-cert", str(certificate), "--tls-key", str(key)]


def _end(nanny: psutil.Popen) -> None:
    """The workers hold nothing that is wanted, and a busy one would take its time."""
    with suppress(psutil.NoSuchProcess):
        nanny.suspend()  # or it would replace them
        for child in nanny.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
        nanny.kill()
    nanny.wait()


@contextmanager
def users_cluster(scheduler: str | Client) -> Iterator[Client]:
    """A client that the user gave stays open."""
    with ExitStack() as stack:
        if not isinstance(scheduler, Client):
            stack.enter_context(silence_logging_cmgr(_SILENT))
            scheduler = stack.enter_context(closing(_connect(scheduler)))
        _require_fpsolve(scheduler)
        yield scheduler


def _connect(address: str) -> Client:
    if not isinstance(address, str) or not address.strip():
        raise InputError("give a Dask scheduler's address, such as tcp://node7:8786", "scheduler")
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"no Dask scheduler answers at {address!r}: {error}", "scheduler") from None


def _require_fpsolve(client: Client) -> None:
    """Asked with a function of Python's own, which a process without fpsolve can run."""
    question = pkgutil.resolve_name, "fpsolve.version:VERSION"
    answers = client.run(*question, on_error="return")
    found = {f"the worker {address}": answer for address, answer in answers.items() if not isinstance(answer, OSError)}
    try:
        found["the scheduler"] = client.run_on_scheduler(*question)
    except ImportError as error:
        found["the scheduler"] = error
    if wrong := [(name, answer) for name, answer in found.items() if answer != VERSION]:
        name, answer = wrong[0]
        has = f"has fpsolve {answer}" if isinstance(answer, str) else f"cannot import fpsolve ({answer})"
        others = f", and {len(wrong) - 1} more lack it" * (len(wrong) > 1)
        raise InputError(f"{name} {has}{others}; install {VERSION} for the scheduler and every worker", "scheduler")
