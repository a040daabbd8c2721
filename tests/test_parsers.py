"""Machine files, settings, listings and stored formats: clean, as people save them, and damaged."""

import json
import random
import time
import tracemalloc
from itertools import islice
from pathlib import Path

import pytest

from hatch_torch import HatchTorchError, files, net, record, settings
from hatch_torch.errors import IndexFailure
from hatch_torch.index import Reader, parse_listing
from hatch_torch.machine import read_machine
from hatch_torch.remembered import read_use
from hatch_torch.wheels import parse_file
from support.fuzz import mutations
from support.sandbox import machine_file
from support.server import Server, send

GTX = Path(machine_file("gtx1080"))
WHEEL = "torch-2.14.1%2Bcu126-cp312-cp312-manylinux_2_28_x86_64.whl"
LINK = f'<a href="/whl/cu126/{WHEEL}#sha256={"a" * 64}" data-core-metadata="true">torch</a><br/>\n'


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace('"linux"', '" Linux"').replace("x86_64", "AMD64").encode(),
        lambda text: text.replace("nvidia", "NVIDIA").replace('"3.12"', '"3.12.4"').encode(),
    ],
)
def test_a_machine_file_as_people_save_it(saved):
    Path("m.json").write_bytes(saved(GTX.read_text()))
    assert read_machine("m.json") == read_machine(GTX)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"format": 1', '"format": 2', "reads format 1"),
        ("nvidia_driver", "nvida_driver", "Did you mean 'nvidia_driver'"),
        ('"6.1"', "6.1", r"gpus\[0\].arch is 6.1"),
        ('"6.1"', '"gfx1100"', "no nvidia GPU has"),
        ("{", "", "not valid JSON"),
    ],
)
def test_a_malformed_machine_file_names_the_fault(old, new, words):
    Path("m.json").write_text(GTX.read_text().replace(old, new))
    with pytest.raises(HatchTorchError, match=words):
        read_machine("m.json")


def test_a_damaged_machine_file_is_explained_or_refused(cli, monkeypatch):
    monkeypatch.setenv("HATCH_TORCH_MACHINE", "m.json")
    statuses = []
    for data in islice(mutations(random.Random(1), GTX.read_bytes()), 600):
        Path("m.json").write_bytes(data)
        status, printed = cli("explain", "--offline")
        assert "Chosen" in printed.out if status == 0 else printed.err.startswith("hatch-torch: ")
        statuses.append(status)
    assert set(statuses) == {0, 1}


@pytest.mark.parametrize(
    "url",
    [
        "https://me:hunter2@host/whl",
        "https://host/?token=hunter2",
        "https://me:hunter2/x@host",
        'http://h/"hunter2',
    ],
)
def test_a_bad_index_url_is_never_quoted(url):
    with pytest.raises(HatchTorchError) as error:
        settings.from_table({"index": url})
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("name", "fits"),
    [
        ("torch-2.10.0-3-cp312-cp312-manylinux_2_28_x86_64.whl", True),
        ("torch-2.5.1%2Bcu124-cp312-cp312-linux_x86_64.whl", True),
        ("triton-3.9.0-cp311-abi3-manylinux_2_27_x86_64.manylinux_2_28_x86_64.whl", True),
        ("rocm-7.14.0.tar.gz", True),
        ("torch-2.10.0-cp312-cp312-manylinux_2_39_x86_64.whl", False),
        ("torch-2.10.0-cp313-cp313t-manylinux_2_28_x86_64.whl", False),
        ("torch-2.0.1-cp312-none-macosx_11_0_arm64.whl", False),
        ("torch-2.9.0-cp312-cp312-manylinux_2_28_x86_64-cu128.whl", False),
        ("torch-2.17.0.dev20261201%2Bcpu-cp312-cp312-manylinux_2_28_x86_64.whl", False),
    ],
)
def test_which_files_fit(name, fits):
    file = parse_file(f"https://host/{name}")
    assert bool(file and file.fits(read_machine(GTX))) == fits


def test_a_listings_links():
    page = (
        f"{LINK}<A HREF='https://me:pw@other:8/{WHEEL}?sig=1'>x</A><a href=../{WHEEL}>x</a>"
        f'<a href="{WHEEL}" data-yanked="">x</a><a href="file:///etc/{WHEEL}">x</a>'
    )
    found = parse_listing(page, "https://host/whl/cu126/torch/")
    assert [file.pinned_url for file in found] == [
        f"https://host/whl/cu126/{WHEEL}#sha256={'a' * 64}",
        f"https://other:8/{WHEEL}",
        f"https://host/whl/cu126/{WHEEL}",
    ]


def test_a_damaged_listing_yields_only_safe_requirements():
    from packaging.requirements import Requirement

    count = 0
    for data in islice(mutations(random.Random(2), LINK.encode() * 3), 1500):
        for file in parse_listing(data.decode(errors="replace"), "https://host/torch/"):
            requirement = Requirement(f"torch @ {file.pinned_url}")
            assert (requirement.url, requirement.marker) == (file.pinned_url, None)
            count += file.fits(read_machine(GTX))
    assert count > 1000


@pytest.mark.parametrize("unit", [LINK, "<a ", '<a href="', "<a x" + " " * 300], ids=range(4))
def test_ten_times_the_page_costs_linear_time_and_memory(unit):
    def cost(size):
        page = unit * (size // len(unit))
        started = time.process_time()
        parse_listing(page, "https://host/")
        seconds = time.process_time() - started
        tracemalloc.start()
        parse_listing(page, "https://host/")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return seconds, peak

    (seconds, peak), (more_seconds, more_peak) = cost(200_000), cost(2_000_000)
    assert more_seconds < 40 * seconds + 0.2  # quadratic would be 100 times
    assert more_peak < 20 * peak + 100_000


def endless(chunk, pause, opening=b"HTTP/1.1 200 OK\r\n\r\n"):
    def respond(handler):
        handler.wfile.write(opening)
        while True:
            handler.wfile.write(chunk)
            time.sleep(pause)

    return respond


@pytest.mark.parametrize(
    ("respond", "seconds", "words"),
    [
        (endless(b"x" * 2**20, 0), 15, "more than 64 MiB"),
        (endless(b"x", 0.05), 1, "did not finish"),
        (endless(b"x", 0.05, b"HTTP/1.1 200 OK\r\nX: "), 1, "did not finish"),
    ],
    ids=["too big", "trickles", "trickles its headers"],
)
def test_an_endless_page_is_refused(monkeypatch, respond, seconds, words):
    monkeypatch.setattr(net, "PAGE_SECONDS", seconds)
    server = Server(respond)
    with pytest.raises(IndexFailure, match=words):
        Reader().page(server.url, "torch")
    server.close()


def test_a_redirect_to_another_host_carries_no_password(monkeypatch, tmp_path):
    import socket

    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password hunter2\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    lookup, seen = socket.getaddrinfo, []
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest: lookup("127.0.0.1", *rest))

    def respond(handler):
        seen.append(handler.headers["Authorization"])
        other = server.url.replace("127.0.0.1", "files.invalid")
        send(handler, *((302, b"", {"Location": other}) if len(seen) == 1 else (200, b"ok")))

    server = Server(respond)
    assert net.get(f"{server.url}/page").body == b"ok"
    server.close()
    assert [bool(header) for header in seen] == [True, False]


def test_a_failed_write_loses_nothing(monkeypatch, tmp_path):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    Path("file").write_text("mine")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(HatchTorchError, match="No space"):
        files.write("file", "new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"file": "mine"}


def test_format_1_of_the_record_and_the_remembered_choice_opens():
    machine = json.loads(GTX.read_text())
    stored = {
        "format": 1,
        "machine": machine,
        "backend": "cu126",
        "torch": "2.14.1",
        "index": "pypi",
    }
    made = record.loads(json.dumps({**stored, "a later key": 1}))
    assert (made.backend, made.index_url, made.machine) == ("cu126", "pypi", read_machine(GTX))
    files.write(".torch/watch/use.json", json.dumps({"format": 1, "machine": machine}))
    assert read_use(".").machine == read_machine(GTX)
    files.write(".torch/watch/use.json", '{"format": 2}')
    with pytest.raises(HatchTorchError, match="hatch-torch use"):
        read_use(".")


def test_the_shim_stands_down_or_says_that_hatchling_moved(monkeypatch):
    import sys

    from hatch_torch import shim

    monkeypatch.setattr(shim, "_rejects_the_pair", lambda: False)
    assert shim.allow_appending(sys._getframe()) is None
    monkeypatch.setattr(shim, "_rejects_the_pair", lambda: True)
    with pytest.raises(HatchTorchError, match="changed internals"):
        shim.allow_appending(sys._getframe())
