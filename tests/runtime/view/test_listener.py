import socket
import threading
from contextlib import ExitStack

import pytest

from rgbd_edge.core.errors import InputError
from rgbd_edge.runtime.view import listener


def view_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("view")]


@pytest.mark.parametrize("address", ["", "8642", ":8642", "127.0.0.1", "127.0.0.1:70000"])
def test_a_bad_address_names_the_form(open_view, address):
    with pytest.raises(InputError, match="HOST:PORT"):
        open_view(address=address)


def test_a_taken_port_names_the_remedy(view, open_view):
    with pytest.raises(InputError, match="free port"):
        open_view(address=f"127.0.0.1:{view.address[1]}")


def test_stuck_clients_neither_lock_others_out_nor_outlive_the_view(view):
    with ExitStack() as stack:
        for _ in range(2 * listener.MAX_CONNECTIONS):
            stack.enter_context(socket.create_connection(view.address)).sendall(b"GET /sta")
        assert view.ask("/health").status == 200
        assert 1 < len(view_threads()) <= listener.MAX_CONNECTIONS + 1
        view.close()
        assert not view_threads()


def test_a_silent_client_times_out(view, monkeypatch):
    monkeypatch.setattr(listener, "DEADLINE_S", 0.1)
    with socket.create_connection(view.address, timeout=10) as client:
        assert client.recv(1) == b""
