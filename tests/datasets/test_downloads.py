import hashlib
import http.server
import io
import random
import signal
import tarfile
import zipfile
from contextlib import contextmanager
from dataclasses import dataclass, field

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import serving

from shiftsweep.datasets.core.errors import InputError
from shiftsweep.datasets.storage import downloads
from shiftsweep.datasets.storage.archives import extract
from shiftsweep.datasets.storage.downloads import Download

FILE, OTHER = (random.Random(seed).randbytes(10_000) for seed in (0, 1))
CHECKSUM = f"sha256:{hashlib.sha256(FILE).hexdigest()}"


@dataclass
class Host:
    content: bytes = FILE
    cuts: list[int] = field(default_factory=list)
    """For each answer in turn, the bytes after which the connection closes."""
    ranges: str = "obeyed"
    has_tag: bool = True
    page: bool = False
    starts: list[int] = field(default_factory=list)


@contextmanager
def hosting(*hosts):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            host = hosts[int(self.path[1:])]
            content, tag = host.content, f'"{hashlib.md5(host.content).hexdigest()}"'
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            if host.page or host.ranges == "ignored":
                start = 0
            if host.ranges == "obeyed" and self.headers.get("If-Range", tag) != tag:
                start = 0
            if start >= len(content):
                return self.send_error(416)
            start //= 2 if host.ranges == "misplaced" else 1
            host.starts.append(start)
            self.send_response(206 if start else 200)
            headers = {"Content-Length": len(content) - start} | ({"ETag": tag} if host.has_tag else {})
            headers |= {"Content-Range": f"bytes {start}-{len(content) - 1}/{len(content)}"} if start else {}
            for name, value in (headers | {"Content-Type": "text/html" if host.page else "application/zip"}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content[start:][: host.cuts.pop(0) if host.cuts else None])

        def log_message(self, *arguments):
            pass

    with serving(Handler) as address:
        yield tuple(f"{address}/{number}" for number in range(len(hosts)))


@pytest.fixture(autouse=True, scope="module")
def no_pauses():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(downloads, "PAUSES", (0, 0))
        yield


def break_off(download, folder, host):
    host.cuts = [4000, 0, 0]
    with pytest.raises(InputError, match="broke off after 4,000 bytes"):
        download.fetch(folder)
    assert not (folder / "f").exists()


@settings(max_examples=25)
@given(
    st.lists(st.integers(1, 9999), max_size=2),
    st.sampled_from(["obeyed", "ignored", "unconditional"]),
    st.booleans(),
    st.sampled_from([CHECKSUM, None]),
)
def test_the_file_arrives_whole_wherever_it_is_cut(tmp_path_factory, cuts, ranges, has_tag, checksum):
    folder = tmp_path_factory.mktemp("download")
    with hosting(Host(cuts=cuts, ranges=ranges, has_tag=has_tag)) as urls:
        assert Download("f", urls, checksum).fetch(folder).read_bytes() == FILE
    assert not list(folder.glob("*.part"))


def test_no_byte_is_fetched_twice_within_a_launch_or_between_two(tmp_path):
    with hosting(host := Host()) as urls:
        break_off(download := Download("f", urls), tmp_path, host)
        host.cuts = [1000] * 4
        assert download.fetch(tmp_path).read_bytes() == FILE
    assert host.starts == [0, 4000, 4000, 4000, 5000, 6000, 7000, 8000]


def test_an_interrupt_while_the_file_is_verified_costs_no_second_download(tmp_path, monkeypatch):
    with hosting(host := Host()) as urls:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(hashlib, "file_digest", lambda *arguments: signal.default_int_handler(signal.SIGINT, None))
            Download("f", urls, CHECKSUM).fetch(tmp_path)
        assert Download("f", urls, CHECKSUM).fetch(tmp_path).read_bytes() == FILE
    assert host.starts == [0]


@pytest.mark.parametrize("new", [OTHER, OTHER[:3000]], ids=["as long", "shorter"])
@pytest.mark.parametrize(("ranges", "has_tag"), [("obeyed", True), ("unconditional", True), ("obeyed", False)])
def test_a_file_that_has_changed_is_not_joined_to_the_old_one(tmp_path, ranges, has_tag, new):
    with hosting(host := Host(cuts=[4000] * 3, ranges="ignored", has_tag=has_tag)) as urls:
        with pytest.raises(InputError, match="broke off"):
            Download("f", urls).fetch(tmp_path)
        host.content, host.ranges = new, ranges
        assert Download("f", urls).fetch(tmp_path).read_bytes() == new


def test_a_range_that_starts_elsewhere_is_not_appended(tmp_path):
    with hosting(Host(cuts=[4000], ranges="misplaced")) as urls:
        assert Download("f", urls).fetch(tmp_path).read_bytes() == FILE


def test_a_continued_file_with_the_wrong_checksum_is_fetched_afresh(tmp_path):
    with hosting(host := Host(OTHER, has_tag=False)) as urls:
        break_off(download := Download("f", urls, CHECKSUM), tmp_path, host)
        host.content = FILE
        assert download.fetch(tmp_path).read_bytes() == FILE
    assert host.starts[-2:] == [4000, 0]


def test_the_next_address_does_not_continue_the_bytes_of_the_first(tmp_path):
    with hosting(Host(OTHER, cuts=[4000, 0, 0]), second := Host()) as urls:
        assert Download("f", urls).fetch(tmp_path).read_bytes() == FILE
    assert second.starts == [0]
    assert not list(tmp_path.glob("*.part"))


def test_a_quota_page_costs_nothing_of_what_has_arrived(tmp_path):
    with hosting(host := Host()) as urls:
        break_off(download := Download("f", urls), tmp_path, host)
        host.page = True
        with pytest.raises(InputError, match="answers with a web page"):
            download.fetch(tmp_path)
        host.page = False
        assert download.fetch(tmp_path).read_bytes() == FILE
    assert host.starts[-1] == 4000


def test_each_address_s_failure_is_named(tmp_path):
    with (
        hosting(Host(b""), Host(page=True), Host(FILE[:99]), Host(OTHER)) as urls,
        pytest.raises(
            InputError, match=r"(?s)/0: 416.*/1: .*web page.*/2: wrong size \(99 .*/3: wrong checksum.*by hand"
        ),
    ):
        Download("f", urls, CHECKSUM, len(FILE)).fetch(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [".download.lock"]


@pytest.mark.parametrize("name", ["../outside", "inside/../../outside", "ABSOLUTE"])
@pytest.mark.parametrize("suffix", ["zip", "tar"])
def test_an_archive_cannot_write_outside_its_folder(tmp_path, name, suffix):
    archive, name = tmp_path / f"a.{suffix}", name.replace("ABSOLUTE", str(tmp_path / "outside"))
    if suffix == "zip":
        with zipfile.ZipFile(archive, "w") as opened:
            opened.writestr(name, b"x")
    else:
        with tarfile.open(archive, "w") as opened:
            opened.addfile(tarfile.TarInfo(name), io.BytesIO())
    with pytest.raises(InputError, match="outside its folder"):
        extract([archive], tmp_path / "target")
    assert not (tmp_path / "outside").exists()


def test_links_in_an_archive_are_left_out(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as opened:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        opened.addfile(link)
        opened.addfile(tarfile.TarInfo("link/file"), io.BytesIO())
    extract([tmp_path / "a.tar"], tmp_path / "target")
    assert (tmp_path / "target/link/file").is_file()
    assert not (tmp_path / "file").exists()
