"""Faults at exact moments, through tests/probes/faults.cc."""

import os
import signal
import socket

from tests.support.harness import PROBES, eventually, is_running

TAKE_MEMORY, BLOCK, SPIN = signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU


def with_faults(folder):
    """A server's environment. It takes its orders from files in `folder`."""
    return {"LD_PRELOAD": str(PROBES / "faults.so"), "FAULTS": str(folder)}


def stop_in_save(folder, step):
    (folder / f"stop-{step}").touch()


def await_stop(service):
    eventually(service.is_frozen)
    assert any((service.state / "scratch").glob("upload-*/file")), "a save is under way"


def kill_worker(service, job_id):
    os.kill(service.worker_of(job_id), signal.SIGKILL)
    service.process.send_signal(signal.SIGCONT)


def kill_server(service):
    workers = service.workers()
    service.process.kill()
    service.process.wait()
    eventually(lambda: not any(map(is_running, workers)))
    # A worker that was just being started shares the server's sockets until its exec.
    eventually(lambda: not is_listening(service.address))


def is_listening(address):
    host, port = address.rsplit(":", 1)
    try:
        socket.create_connection((host.strip("[]"), int(port))).close()
    except ConnectionRefusedError:
        return False
    except ConnectionResetError:
        pass
    return True
