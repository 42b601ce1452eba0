import json
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

from rgbd_edge.core.errors import InputError
from rgbd_edge.runtime.view import monitoring, server

TOKEN = "0123456789abcdef"


@pytest.mark.parametrize("host", ["localhost:9000", "LOCALHOST", "127.0.0.1:1", "[::1]:8642"])
def test_tunnels_to_loopback_are_answered(view, host):
    assert view.ask("/health", Host=host).status == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.test"},
        {"Host": "localhost.other.test"},
        {"Host": ""},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec_Fetch_Site": "same-site"},
    ],
)
def test_other_sites_are_refused(view, headers):
    assert view.ask("/state", **headers).status == 403
    assert view.ask("/controls", '{"threshold": 1}', **headers).status == 403
    assert view.controls.threshold == 0.4


def test_a_given_token_guards_all_data_and_stays_out_of_the_log(open_view, caplog):
    view = open_view(TOKEN)
    for path, body in (("/state", None), ("/health", None), ("/metrics", None), ("/controls", "{}")):
        for wrong in ("", f"Bearer {TOKEN[:-1]}", "Bearer é"):
            assert view.ask(path, body, Authorization=wrong).status == 401
        assert view.ask(path, body, Authorization=f"Bearer {TOKEN}").status == 200
    assert view.ask("/clips", "{}").status == 401
    assert TOKEN not in caplog.text


@pytest.mark.parametrize("token", ["", "short", "with a space in the middle"])
def test_weak_tokens_are_refused(open_view, token):
    with pytest.raises(InputError, match="16 to 256"):
        open_view(token)


OFF_LOOPBACK = """
import fcntl, http.client, io, logging, pathlib, socket, struct
from rgbd_edge.runtime.result import Controls, Stats
from rgbd_edge.runtime.view import Clips, viewer

fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS: up
logging.basicConfig(stream=(log := io.StringIO()), level=logging.INFO)
with viewer("0.0.0.0:8642", Controls(0.4), Stats, Clips(pathlib.Path("clips"))):
    token = {"Authorization": "Bearer " + log.getvalue().split("#token=")[1].strip()}
    for headers in ({}, token, token | {"Host": socket.gethostname()}, token | {"Host": "other.test"}):
        connection = http.client.HTTPConnection("127.0.0.1", 8642)
        connection.request("GET", "/metrics", headers=headers)
        print(connection.getresponse().status)
"""


def test_off_loopback_a_token_is_made_and_needed(tmp_path):
    isolated = ["unshare", "--map-root-user", "--net"]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"], capture_output=True).returncode:
        pytest.skip("no network namespace can be made here")
    line = [*isolated, sys.executable, "-c", OFF_LOOPBACK]
    done = subprocess.run(line, capture_output=True, text=True, timeout=120, cwd=tmp_path)
    assert done.stdout.split() == ["401", "200", "200", "403"], done.stderr


def view_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith(("view", "waitress"))]


@pytest.mark.parametrize("address", ["", "8642", ":8642", "127.0.0.1", "127.0.0.1:70000"])
def test_a_bad_address_names_the_form(open_view, address):
    with pytest.raises(InputError, match="HOST:PORT"):
        open_view(address=address)


def test_a_taken_port_names_the_remedy(view, open_view):
    with pytest.raises(InputError, match="free port"):
        open_view(address=f"127.0.0.1:{view.address[1]}")


def test_stuck_clients_neither_lock_others_out_nor_outlive_the_view(view):
    with ExitStack() as stack:
        for _ in range(2 * server.MAX_CONNECTIONS):
            stack.enter_context(socket.create_connection(view.address)).sendall(b"GET /sta")
        assert view.ask("/health").status == 200
        assert 1 < len(view_threads()) <= server.MAX_CONNECTIONS + 1
        view.close()
        for thread in view_threads():
            thread.join(10)
        assert not view_threads()


def test_a_silent_client_times_out(view, monkeypatch):
    monkeypatch.setattr(server, "DEADLINE_S", 0.1)
    with socket.create_connection(view.address, timeout=10) as client:
        assert client.recv(1) == b""


def test_a_trickle_of_bytes_does_not_keep_a_connection(view, monkeypatch):
    monkeypatch.setattr(server, "DEADLINE_S", 0.1)
    with socket.create_connection(view.address, timeout=10) as client, pytest.raises(ConnectionError):
        for _ in range(1000):
            client.sendall(b"G")
            threading.Event().wait(0.01)


def test_an_empty_token_in_the_environment_is_refused(open_view, monkeypatch):
    monkeypatch.setenv("RGBD_VIEW_TOKEN", "")
    with pytest.raises(InputError, match="RGBD_VIEW_TOKEN"):
        open_view()


def test_the_stream_gives_every_line_to_the_end_under_the_same_rules(open_view):
    view, key = open_view(TOKEN), {"Authorization": f"Bearer {TOKEN}"}
    assert view.ask("/stream").status == 401
    assert view.ask("/stream", Origin="http://other.test", **key).status == 403
    with urlopen(Request(f"{view.url}stream", headers=key), timeout=10) as stream:
        view.show()
        assert json.loads(stream.readline())["detections"][0]["label"] == "cup"
        for _ in range(50):
            view.show()
        view.close()
        assert [json.loads(line)["frame"] for line in stream] == list(range(1, 51))


def test_a_reader_that_falls_behind_loses_old_lines_and_holds_up_nobody(view):
    with urlopen(f"{view.url}stream", timeout=10) as slow:
        for _ in range(3000):
            view.show(label="a" * 2000, size_px=(64, 48))
        assert view.ask("/health").status == 200
        numbers = [-1]
        while numbers[-1] != 2999:
            numbers.append(json.loads(slow.readline())["frame"])
    assert numbers == sorted(numbers) and len(numbers) < 2000


def test_streams_are_limited_and_one_that_leaves_frees_its_place(view):
    with ExitStack() as stack:
        for _ in range(server.MAX_STREAMS):
            stack.enter_context(urlopen(f"{view.url}stream", timeout=10))
        assert (view.ask("/stream").status, view.ask("/health").status) == (429, 200)
    for _ in range(200):
        with suppress(HTTPError), urlopen(f"{view.url}stream", timeout=10):
            return
        threading.Event().wait(0.05)
    pytest.fail("no place became free")


def test_a_reader_that_takes_nothing_is_disconnected(view, monkeypatch):
    monkeypatch.setattr(server, "DEADLINE_S", 0.1)
    monkeypatch.setattr(server, "_STUCK_S", 0.1)
    monkeypatch.setattr(monitoring, "MAX_STREAMS", 1)
    with urlopen(f"{view.url}stream", timeout=10):
        for _ in range(500):
            view.show(label="a" * 50_000)
            with suppress(HTTPError), urlopen(f"{view.url}stream", timeout=10):
                return
            threading.Event().wait(0.02)
    pytest.fail("it kept its place")
