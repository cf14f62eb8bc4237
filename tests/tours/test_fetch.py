import io
import os
import signal
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np
import pytest

from lilymix.errors import LilymixError
from lilymix.tours import fetch
from lilymix.tours.fetch import FetchSettings, fetch_tours
from lilymix.tours.video import lists as video_lists
from lilymix.tours.video.sources import find_sources
from tests.support.faults import Command
from tests.support.folders import contents

yt_dlp = pytest.importorskip("yt_dlp")


def make_video(seed):
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp4") as container:
        stream = container.add_stream("mpeg4", rate=5)
        stream.width = stream.height = 96
        for image in np.random.default_rng(seed).integers(255, size=(10, 96, 96, 3), dtype=np.uint8):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        container.mux(stream.encode())
    return buffer.getvalue()


FIRST, SECOND = make_video(0), make_video(1)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site, start = self.server, int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").split("-")[0])
        site.requests.append((self.path, start))
        page = site.pages.get(self.path, 404)
        if self.path == "/member_only":
            page = FIRST if self.headers["Cookie"] == "member=yes" else 403
        if isinstance(page, int):
            return self.send_error(page)
        body = page.encode() if isinstance(page, str) else page
        if start >= len(body):
            return self.send_error(416)
        self.send_response(206 if start else 200)
        self.send_header("Content-Type", "text/html" if isinstance(page, str) else "video/mp4")
        self.send_header("Content-Length", str(len(body) - start))
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
        self.end_headers()
        self.wfile.write(body[start : site.cut_at])

    def log_message(self, *args):
        pass


@pytest.fixture
def pauses(monkeypatch):
    seconds = []
    monkeypatch.setattr(fetch, "sleep", seconds.append)
    monkeypatch.setattr(fetch, "_REQUEST_PAUSE", 0.001)
    return seconds


@pytest.fixture
def site(monkeypatch, pauses):
    """A loopback site that also stands in for YouTube. A page is a video, HTML or an error code."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.url = f"http://127.0.0.1:{server.server_port}"
    server.pages, server.requests, server.cut_at = {"/-first_tour": FIRST, "/second_tour": SECOND}, [], None
    monkeypatch.setattr(video_lists, "WATCH_URL", server.url + "/{}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def listing(tmp_path):
    def write(*entries):
        (tmp_path / "ids.txt").write_text("\n".join(entries))
        return tmp_path / "ids.txt"

    return write


def videos_in(folder):
    return {source.video_id: source.path.read_bytes() for source in find_sources(folder)}


def test_the_command_skips_what_it_cannot_have_and_a_rerun_asks_only_for_that(site, listing, tmp_path, cli):
    site.pages["/private_one"] = 403
    ids, folder = listing("-first_tour", "private_one", "removed_one", "second_tour"), tmp_path / "100% [my] videos"
    result = cli("tours", "fetch", ids, "--output_dir", folder)
    assert result.code == 0
    assert "2 downloaded, 0 already there" in result.out
    assert videos_in(folder) == {"-first_tour": FIRST, "second_tour": SECOND}
    private, removed = (folder / "skipped.txt").read_text().splitlines()
    assert private.startswith("private_one  # ") and "403" in private
    assert removed.startswith("removed_one  # ") and "404" in removed

    site.pages |= {"/private_one": FIRST, "/removed_one": SECOND}
    site.requests.clear()
    assert "2 downloaded, 2 already there" in cli("tours", "fetch", ids, "--output_dir", folder).out
    assert {path for path, _ in site.requests} == {"/private_one", "/removed_one"}
    assert len(videos_in(folder)) == 4
    assert not (folder / "skipped.txt").exists()


def test_a_broken_download_stays_out_of_sight_and_is_continued(site, listing, tmp_path):
    site.cut_at = len(FIRST) // 2
    with pytest.raises(LilymixError, match="No video"):
        fetch_tours(listing("-first_tour"), tmp_path / "videos", FetchSettings(retries=0))
    assert [file.name for file in (tmp_path / "videos").iterdir()] == [".lilymix"]

    site.cut_at = None
    fetch_tours(listing("-first_tour"), tmp_path / "videos")
    assert 0 < site.requests[-1][1] <= len(FIRST) // 2
    assert videos_in(tmp_path / "videos") == {"-first_tour": FIRST}


def test_pages_playlists_and_files_that_are_not_videos(site, listing, tmp_path):
    site.pages |= {
        "/a/tour.mp4": FIRST,
        "/b/tour.mp4": SECOND,
        "/page": '<html><title>../../%(id)s</title><video src="/b/tour.mp4"></video></html>',
        "/list": '<html><video src="/a/tour.mp4"></video><video src="/b/tour.mp4"></video></html>',
        "/junk.mp4": b"\x00" * 2000,
    }
    urls = [site.url + path for path in ("/a/tour.mp4", "/b/tour.mp4", "/page", "/list", "/junk.mp4")]
    result = fetch_tours(listing(*urls), tmp_path / "videos")
    assert [file.read_bytes() for file in result.downloaded] == [FIRST, SECOND, SECOND]
    assert {file.parent for file in result.downloaded} == {tmp_path / "videos"}
    assert "playlist" in result.skipped[urls[3]]
    assert "not a video" in result.skipped[urls[4]]


@pytest.mark.parametrize(("resolution", "expected"), [(720, FIRST), (1080, SECOND), (100, FIRST)], ids=range(3))
def test_it_takes_the_largest_picture_within_the_resolution(site, listing, tmp_path, resolution, expected):
    sources = '<source src="/360.mp4" height="360"><source src="/1080.mp4" height="1080">'
    site.pages |= {"/two_heights": f"<html><video>{sources}</video></html>", "/360.mp4": FIRST, "/1080.mp4": SECOND}
    fetch_tours(listing("two_heights"), tmp_path / "videos", FetchSettings(resolution=resolution))
    assert videos_in(tmp_path / "videos") == {"two_heights": expected}


def test_a_saved_cookie_file_is_used_and_left_as_it_is(site, listing, tmp_path):
    saved = "\ufeff# Netscape HTTP Cookie File\r\n\r\n127.0.0.1\tFALSE\t/\tFALSE\t0\tmember\tyes\r\n".encode()
    (tmp_path / "cookies.txt").write_bytes(saved)
    fetch_tours(listing("member_only"), tmp_path / "videos", FetchSettings(cookies=str(tmp_path / "cookies.txt")))
    assert videos_in(tmp_path / "videos") == {"member_only": FIRST}
    assert (tmp_path / "cookies.txt").read_bytes() == saved


def test_a_rate_limit_stops_the_run_and_keeps_what_is_done(site, listing, tmp_path):
    site.pages["/limited_one"] = 429
    with pytest.raises(LilymixError, match="again later"):
        fetch_tours(listing("-first_tour", "limited_one", "second_tour"), tmp_path / "videos")
    assert videos_in(tmp_path / "videos") == {"-first_tour": FIRST}
    assert "/second_tour" not in dict(site.requests)


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        ("Sign in to confirm you’re not a bot. Use --cookies-from-browser", "not a bot.*--cookies"),
        ("Video unavailable. YouTube is requiring a captcha challenge before playback", "not a bot"),
        ("This content isn't available, try again later.", "rate-limited.*longer --pause"),
    ],
)
def test_youtubes_blocks_stop_the_run_at_once(site, listing, tmp_path, monkeypatch, answer, said):
    asked = []

    def refuse(self, url):
        asked.append(url)
        raise yt_dlp.utils.ExtractorError(answer, expected=True)

    monkeypatch.setattr("yt_dlp.extractor.generic.GenericIE._real_extract", refuse)
    with pytest.raises(LilymixError, match=said):
        fetch_tours(listing("-first_tour", "second_tour"), tmp_path / "videos")
    assert len(asked) == 1


def test_a_site_that_forbids_everything_is_not_asked_for_the_whole_list(site, listing, tmp_path):
    ids = [f"blocked_{number:03}" for number in range(30)]
    site.pages |= {f"/{name}": 403 for name in ids}
    with pytest.raises(LilymixError, match="10 videos in a row"):
        fetch_tours(listing(*ids), tmp_path / "videos")
    assert len(dict(site.requests)) == 10


def test_youtube_is_asked_at_the_pace_of_yt_dlps_preset_and_other_sites_freely(site, listing, tmp_path, pauses):
    preset = yt_dlp.parse_options(["--ignore-config", "-t", "sleep"]).ydl_opts
    fetch_tours(listing("-first_tour", "removed_one", "second_tour"), tmp_path / "youtube")
    assert len(pauses) == 2 and all(preset["sleep_interval"] <= s <= preset["max_sleep_interval"] for s in pauses)
    others = listing(f"{site.url}/-first_tour", f"{site.url}/second_tour")
    fetch_tours(others, tmp_path / "others")
    assert len(pauses) == 2
    fetch_tours(others, tmp_path / "slowly", FetchSettings(pause=100))
    assert 100 <= pauses[2] <= 200


def test_a_users_own_files_are_left_alone(site, listing, tmp_path):
    folder = tmp_path / "videos"
    folder.mkdir()
    (folder / "second_tour.MOV").write_bytes(b"mine")
    fetch_tours(listing("-first_tour", "second_tour"), folder)
    assert videos_in(folder) == {"-first_tour": FIRST, "second_tour": b"mine"}


def test_nothing_is_written_if_nothing_can_be_had(site, listing, tmp_path, cli, monkeypatch):
    ids = listing("removed_one")
    for arguments, cause in [((), "404"), (("--cookies", ids), "not a cookie file"), (("--resolution", 0), "positive")]:
        result = cli("tours", "fetch", ids, "--output_dir", tmp_path / "videos", *arguments)
        assert result.code != 0
        assert cause in result.err
    monkeypatch.setitem(sys.modules, "yt_dlp", None)
    assert "yt-dlp[default,deno]" in cli("tours", "fetch", ids, "--output_dir", tmp_path / "videos").err
    assert not (tmp_path / "videos").exists()


def test_a_title_in_another_encoding_is_no_obstacle_and_the_next_command_is_right(site, listing, tmp_path, cli):
    site.pages["/latin.mp4"] = FIRST.replace(b"VideoHandler", b"Vid\xe9oHandler")
    assert site.pages["/latin.mp4"] != FIRST
    result = cli("tours", "fetch", listing(f"{site.url}/latin.mp4"), "--output_dir", tmp_path / "videos")
    assert "1 downloaded" in result.out and "Next: lilymix tours build " in result.out


@pytest.fixture
def fetching(site, listing, tmp_path):
    """The arguments of a fetch, a maker of folders that hold an earlier one's output, and its uninterrupted run."""

    def previous(name):
        folder = tmp_path / name / "videos"
        fetch_tours(listing(f"{site.url}/-first_tour", f"{site.url}/late_tour"), folder)
        (folder / "notes.txt").write_text("mine")
        return folder

    site.pages["/third_tour"] = make_video(2)
    ids = tmp_path / "more.txt"
    ids.write_text("\n".join(f"{site.url}/{name}" for name in ("-first_tour", "second_tour", "gone", "third_tour")))
    args, folder = ["tours", "fetch", ids], previous("whole")
    whole = Command(args, folder).finish()
    assert whole.code == 0 and len(videos_in(folder)) == 3, whole.said
    return args, previous, whole.steps, contents(folder)


@pytest.mark.slow
def test_a_kill_at_any_step_leaves_only_whole_videos_and_a_rerun_gets_the_rest(fetching):
    args, previous, steps, uninterrupted = fetching
    assert any(path.endswith(".part") for _, path in steps)
    for point in range(len(steps)):
        folder = previous(str(point))
        before = contents(folder)
        assert Command(args, folder, at=point).finish().code == -signal.SIGKILL
        left = contents(folder)
        assert left.keys() >= before.keys() and left.items() <= before.items() | uninterrupted.items()
        fetch_tours(args[-1], folder)
        assert contents(folder) == uninterrupted, steps[point]


@pytest.mark.slow
def test_a_second_fetch_into_the_folder_is_refused_and_the_first_finishes(fetching):
    args, previous, steps, uninterrupted = fetching
    folder, downloading = previous("twice"), next(i for i, (_, path) in enumerate(steps) if path.endswith(".part"))
    first = Command(args, folder, at=downloading, send=signal.SIGSTOP)
    first.wait_until_stopped()
    try:
        with pytest.raises(LilymixError, match="Another lilymix command is writing"):
            fetch_tours(args[-1], folder)
    finally:
        os.kill(first.process.pid, signal.SIGCONT)
    assert first.finish().code == 0 and contents(folder) == uninterrupted


@pytest.mark.slow
def test_a_full_disk_stops_the_fetch_and_is_not_blamed_on_a_video(fetching):
    args, previous, _, uninterrupted = fetching
    folder = previous("full")
    before = contents(folder)
    result = Command(args, folder, free_bytes=len(SECOND) * 3 // 2).finish()
    if result.code == "no private disk":
        pytest.skip("this system does not let a process mount a small disk of its own")
    assert result.code == 1 and "No space" in result.said, result.said
    freed = folder.with_name("on-the-full-disk")
    assert before.items() < contents(freed).items() and set(videos_in(freed).values()) == {FIRST, SECOND}
    fetch_tours(args[-1], freed)
    assert contents(freed) == uninterrupted
