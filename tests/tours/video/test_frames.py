from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from lilymix.tours.video import decoding
from lilymix.tours.video.decoding import UnreadableVideo
from lilymix.tours.video.frames import read_frames
from lilymix.tours.video.hdr import tone_map
from lilymix.tours.video.sources import TourSource, find_sources
from tests.support.tours import write_audio, write_av1, write_lossless, write_video

SCENE = cv2.resize(np.random.default_rng(0).integers(30, 225, (6, 40, 3), np.uint8), (800, 96))
PAN = [SCENE[:, 30 * step : 30 * step + 128] for step in range(15)]  # three seconds at 5 fps


def read(path, rate=1, long_side=128):
    """The picture on screen at each tick."""
    frames = read_frames(find_sources(path)[0], rate)
    return [frame.rgb(long_side) for frame in frames for _ in frame.ticks]


def assert_same_pictures(pictures, expected, tolerance=5):
    assert len(pictures) == len(expected)
    for picture, truth in zip(pictures, expected, strict=True):
        assert picture.shape == truth.shape
        assert cv2.absdiff(picture, np.ascontiguousarray(truth)).mean() < tolerance


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [
        ("clean.mp4", "libx264", "yuv420p"),
        ("tour [2] 看房: 50%d.MOV", "libx264", "yuv420p"),
        ("vp9.webm", "libvpx-vp9", "yuv420p"),
        ("hevc10.mp4", "libx265", "yuv420p10le"),
        ("camcorder.ts", "libx264", "yuv420p"),
        ("full range.avi", "mjpeg", "yuvj420p"),
    ],
)
def test_codecs_and_containers_give_the_same_frames(tmp_path, name, codec, pixel_format):
    assert_same_pictures(read(write_video(tmp_path / name, PAN, 5, codec, pixel_format)), PAN[::5])


def test_a_tag_that_is_not_utf8_does_not_keep_a_video_from_opening(tmp_path):
    path = write_video(tmp_path / "camcorder.avi", PAN, 5, "mjpeg", "yuvj420p")
    before, software, after = path.read_bytes().partition(b"Lavf")
    assert software
    path.write_bytes(before + "Café".encode("cp1252") + after)
    assert_same_pictures(read(path), PAN[::5])


def test_av1_gives_the_same_frames(tmp_path):
    assert_same_pictures(read(write_av1(tmp_path / "av1.mkv", PAN)), PAN[::5])


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_rotation_metadata_is_applied(tmp_path, turns):
    stored = [np.rot90(image, -turns) for image in PAN]
    assert_same_pictures(read(write_video(tmp_path / "phone.mp4", stored, rotation=90 * turns)), PAN[::5])


@pytest.mark.parametrize("turns", [0, 1])
def test_mirroring_metadata_is_applied_because_it_swaps_left_and_right(tmp_path, turns):
    stored = [np.rot90(image[:, ::-1], -turns) for image in PAN]
    video = write_video(tmp_path / "selfie.mp4", stored, rotation=90 * turns, mirrored=True)
    assert_same_pictures(read(video), PAN[::5])


def test_a_variable_frame_rate_is_sampled_by_time(tmp_path):
    times = [0, 0.1, 0.15, 0.9, 3.0, 3.2]
    video = write_video(tmp_path / "vfr.mp4", PAN[:6], times=times)
    assert_same_pictures(read(video), [PAN[0], PAN[3], PAN[3], PAN[4]])
    assert [(f.time, list(f.ticks)) for f in read_frames(find_sources(video)[0], 1)] == [
        (0, [0]),
        (0.9, [1, 2]),
        (3, [3]),
    ]


def test_b_frames_and_long_holds_are_not_taken_for_truncation(tmp_path):
    times = [0, 0.1, 0.2, 4, 4.1, 4.2, 9]
    for name in ("screen.mp4", "screen.mkv"):
        video = write_video(tmp_path / name, PAN[:7], times=times, options={"bf": "3", "b_strategy": "0", "crf": "12"})
        assert_same_pictures(read(video), [PAN[0], *[PAN[2]] * 3, PAN[3], *[PAN[5]] * 4, PAN[6]])


def test_stretched_pixels_are_made_square(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    video = write_video(tmp_path / "dv.mp4", [cv2.resize(image, (64, 96)) for image in PAN], prepare=widen)
    assert_same_pictures(read(video), PAN[::5])


def test_4k_is_scaled_down_while_it_is_converted(tmp_path):
    video = write_video(tmp_path / "4k.mp4", [cv2.resize(PAN[0], (3840, 2880))], fps=1)
    assert_same_pictures(read(video), PAN[:1])


@pytest.mark.parametrize(
    ("rows", "columns", "colour"), [((32, 32), (0, 0), 0), ((0, 0), (96, 96), 255), ((16, 48), (32, 32), 0)]
)
def test_bars_are_removed_whatever_the_first_frames_show(tmp_path, rows, columns, colour):
    large = [cv2.resize(image, (384, 288)) for image in PAN]
    padded = [np.pad(image, (rows, columns, (0, 0)), constant_values=colour) for image in large]
    padded[:3] = [np.zeros_like(padded[0])] * 3
    pictures = read(write_video(tmp_path / "bars.mp4", padded))[1:]
    assert_same_pictures([cv2.resize(picture, (128, 96)) for picture in pictures], PAN[5::5])


@pytest.mark.parametrize(("rows", "columns"), [(0, 130), (78, 0), (20, 46)])
@pytest.mark.parametrize("long_side", [320, 1000])
def test_bars_change_no_pixel_of_the_picture(tmp_path, rows, columns, long_side):
    clean = write_video(tmp_path / "clean.mp4", [cv2.resize(image, (800, 600)) for image in PAN])
    with av.open(clean) as video:
        barred = write_lossless(tmp_path / "bars.mp4", list(video.decode(video=0)), 5, rows, columns)
    np.testing.assert_array_equal(read(barred, long_side=long_side), read(clean, long_side=long_side))


def test_the_blurred_edge_of_a_bar_goes_with_it(tmp_path):
    bright = [np.pad(128 + image // 2, ((0, 0), (31, 31), (0, 0))) for image in PAN]
    video = write_video(tmp_path / "enlarged.mp4", [cv2.resize(image, (760, 384)) for image in bright])
    picture = read(video, long_side=760)[0]
    assert picture.shape[1] > 500 and picture[:, [0, -1]].min() > 100


def test_bars_are_removed_from_a_rotated_video(tmp_path):
    stored = [np.rot90(np.pad(image, ((10, 30), (0, 0), (0, 0))), -1) for image in PAN]
    assert_same_pictures(read(write_video(tmp_path / "phone.mp4", stored, rotation=90)), PAN[::5])


def test_a_long_video_is_probed_for_bars_by_seeking(tmp_path):
    padded = [np.pad(image, ((24, 24), (0, 0), (0, 0))) for image in PAN * 3]
    video = write_video(tmp_path / "long.mp4", padded, fps=1, options={"g": "4", "crf": "10"})
    pictures = read(video)
    assert len(pictures) == 45 and pictures[0].shape[0] in range(90, 97)


def test_hdr_reference_white_becomes_white_and_grey_stays_grey():
    # BT.2408 puts diffuse white at 75% of the HLG signal and 58% of PQ, and an 18% grey card at 38% of both.
    for transfer, white in ((18, 0.75), (16, 0.58)):
        signal = np.round(255 * np.array([0, 0.38, white])).astype(np.uint8)[None, :, None].repeat(3, axis=2)
        assert tone_map(signal, transfer)[0].tolist() == [pytest.approx([v] * 3, abs=4) for v in (0, 109, 255)]


def test_a_video_tagged_as_hdr_is_tone_mapped(tmp_path):
    def tag(stream):
        stream.codec_context.color_trc, stream.codec_context.color_primaries = 18, 9

    video = write_video(tmp_path / "hlg.mp4", PAN[:5], pixel_format="yuv420p10le", prepare=tag)
    assert_same_pictures(read(video), [tone_map(PAN[0], 18)], tolerance=9)


def test_a_frame_folder_honours_exif_and_its_own_rate(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned a quarter clockwise
    for number, image in enumerate(PAN, start=1):
        Image.fromarray(np.rot90(image)).save(tmp_path / f"{number}.jpg", exif=exif, quality=95)
    assert_same_pictures(read(tmp_path), PAN)
    frames = read_frames(find_sources(tmp_path)[0], rate=1, folder_fps=5)
    assert_same_pictures([frame.rgb() for frame in frames], PAN[::5])
    (tmp_path / "7.jpg").write_bytes(b"broken")
    with pytest.raises(UnreadableVideo, match=r"a frame, 7\.jpg, that is damaged"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("name", "container_options"), [("a.mp4", None), ("a.mp4", {"movflags": "faststart"}), ("a.mkv", None)]
)
def test_a_truncated_file_is_refused_even_if_its_start_plays(tmp_path, name, container_options):
    video = write_video(tmp_path / name, PAN * 2, container_options=container_options)
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 6 // 10])
    with pytest.raises(UnreadableVideo, match="truncated"):
        read(video)


def test_other_bad_files_name_their_cause(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "notes.txt").write_text("FFmpeg can play a text file as a video of its letters.\n" * 200)
    write_audio(tmp_path / "sound.mp4")
    for name, cause in [("empty.mp4", "is empty"), ("notes.txt", "is not a video"), ("sound.mp4", "only audio")]:
        with pytest.raises(UnreadableVideo, match=f"{name} .*{cause}"):
            read(tmp_path / name)


def test_a_playlist_cannot_pull_in_other_files(tmp_path):
    write_video(tmp_path / "private.mp4", PAN)
    (tmp_path / "tour.mp4").write_text("ffconcat version 1.0\nfile private.mp4\n")
    with pytest.raises(UnreadableVideo, match="is not a video"):
        read(tmp_path / "tour.mp4")


def test_limits_are_checked_on_opening(tmp_path, monkeypatch):
    endless = write_video(tmp_path / "endless.mkv", PAN[:2], times=[0, 13 * 3600])
    with pytest.raises(UnreadableVideo, match="limit of 12 hours"), decoding.open_video(endless):
        pass
    monkeypatch.setattr(decoding, "MAX_PIXELS", 100 * 90)
    with pytest.raises(UnreadableVideo, match="128x96, over the limit"):
        read(write_video(tmp_path / "large.mp4", PAN[:2]))


def test_a_clip_cut_from_late_in_a_long_recording_is_as_long_as_it_plays(tmp_path):
    clip = write_video(tmp_path / "late.mkv", PAN, container_options={"output_ts_offset": str(13 * 3600)})
    assert_same_pictures(read(clip), PAN[::5])


@pytest.mark.parametrize("starts", [(0, 0), (0, 3600), (3600, 0)])
def test_camcorder_files_joined_end_to_end_play_on_whatever_their_clocks(tmp_path, starts):
    parts = [
        write_video(tmp_path / f"{index}.ts", images, container_options={"output_ts_offset": str(start)})
        for index, (images, start) in enumerate(zip((PAN, PAN[::-1]), starts, strict=True))
    ]
    (tmp_path / "joined.mts").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert_same_pictures(read(tmp_path / "joined.mts"), PAN[::5] + PAN[::-5])


@pytest.mark.parametrize(
    ("name", "codecs"), [("a.wmv", ("wmv2", "wmav2")), ("a.mp4", ("mpeg4", "aac")), ("a.mkv", ("mpeg4", "aac"))]
)
def test_sound_that_outlasts_the_picture_is_not_taken_for_truncation(tmp_path, name, codecs):
    with av.open(str(tmp_path / name), "w") as container:
        video = container.add_stream(codecs[0], rate=5, width=128, height=96, bit_rate=10**7)
        sound = container.add_stream(codecs[1], rate=44100, layout="mono", bit_rate=64000)
        for image in PAN[:13]:
            container.mux(video.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")))
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 6 * 44100), np.float32), "fltp", "mono")
        silence.sample_rate, silence.pts = 44100, 0
        container.mux([*video.encode(), *sound.encode(silence), *sound.encode()])
    assert_same_pictures(read(tmp_path / name), PAN[::5])


def test_a_mistyped_exif_tag_does_not_keep_a_frame_from_being_turned(tmp_path):
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "maker"
    mistyped = exif.tobytes().replace(b"\x01\x0f\x00\x02", b"\x01\x0f\x00\x0b")  # text, declared as floats
    mistyped = mistyped.replace(b"\x00\x0b\x00\x00\x00\x06", b"\x00\x0b\x00\x00\x00\x01")
    assert mistyped != exif.tobytes()
    Image.fromarray(np.rot90(PAN[0])).save(tmp_path / "1.jpg", exif=mistyped, quality=95)
    for name in ("2.tif", "3.png", "4.webp"):
        Image.fromarray(np.rot90(PAN[0])).save(tmp_path / name, exif=exif, lossless=True)
    assert_same_pictures(read(tmp_path), [PAN[0]] * 4)


def test_a_frame_folder_that_is_gone_is_one_unreadable_tour(tmp_path):
    with pytest.raises(UnreadableVideo, match="gone cannot be opened"):
        next(read_frames(TourSource("gone", tmp_path / "gone", is_folder=True), 1))


def test_a_phones_heic_frame_is_named_and_not_left_out(tmp_path):
    for name in ("IMG_1.jpg", "IMG_3.jpg"):
        Image.fromarray(np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)).save(tmp_path / name)
    (tmp_path / "IMG_2.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(UnreadableVideo, match=r"IMG_2\.HEIC.*Export it as JPEG"):
        [frame.rgb(64) for frame in read_frames(find_sources(tmp_path)[0], 1)]


@pytest.mark.parametrize("endings", [(".jpg", ".png"), ("_left.jpg", "_right.jpg")])
def test_two_series_in_one_folder_are_not_taken_for_one_walk(tmp_path, endings):
    for number in range(3):
        for ending in endings:
            Image.fromarray(PAN[number]).save(tmp_path / f"{number}{ending}")
    with pytest.raises(UnreadableVideo, match=f"several images of each moment, as 0{endings[0]} and 0{endings[1]}"):
        list(read_frames(TourSource("walk", tmp_path, is_folder=True), 1))
