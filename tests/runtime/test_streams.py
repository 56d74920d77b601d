import functools
import http.server
import itertools
import logging
import re
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import threading
import time

import cv2
import pytest
from rtsp import PASSWORD, age, free_port

from edgewright.runtime import Detector, InputError
from edgewright.runtime.streams import plan

psutil = pytest.importorskip("psutil")


def readers():
    return [p for p in psutil.Process().children() if p.status() != "zombie" and "reader.py" in " ".join(p.cmdline())]


def assert_whole_clip(seen):
    assert [one.number for one in seen] == [round(one.frame.mean() / 6) for one in seen] == list(range(40))
    assert [one.time for one in seen] == pytest.approx([number / 20 for number in range(40)])


@pytest.fixture
def web(clip, frames, tmp_path):
    """Serves a recording, a picture, and a camera's endless Motion JPEG."""
    jpeg = cv2.imencode(".jpg", frames[0])[1].tobytes()
    (tmp_path / "still.jpg").write_bytes(jpeg)
    shutil.copy(clip, tmp_path)

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.path != "/live":
                return super().do_GET()
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            while True:
                self.wfile.write(b"--frame\r\nContent-Type: image/jpeg\r\n\r\n" + jpeg + b"\r\n")
                time.sleep(0.02)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)) as server:
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_video_loses_no_frame_and_keeps_its_order(toy, clip):
    detector = Detector(toy)
    seen = list(detector.stream(clip))
    assert_whole_clip(seen)
    assert [len(one.found) for one in seen] == [len(detector(one.frame)) for one in seen]


def test_a_folder_goes_on_past_bad_files(toy, clip, frames, tmp_path):
    folder = tmp_path / "in"
    (folder / "sub").mkdir(parents=True)
    for name in ("a.jpg", "b.mp4"):
        (folder / name).write_text("not media")
    shutil.copy(clip, folder / "c.avi")
    cv2.imwrite(str(folder / "sub/d.png"), frames[0])
    stream = Detector(toy).stream(folder)
    assert [seen.source for seen in stream] == ["c.avi"] * 40 + ["sub/d.png"]
    assert [str(error).split(":")[0] for error in stream.errors] == [str(folder / "a.jpg"), str(folder / "b.mp4")]
    with pytest.raises(InputError, match=r"a\.jpg"):
        list(Detector(toy).stream(folder / "a.jpg"))


def test_a_video_that_is_cut_short_is_pointed_out(toy, clip, tmp_path, caplog):
    (tmp_path / "cut.avi").write_bytes(clip.read_bytes()[:8000])
    assert 0 < len(list(Detector(toy).stream(tmp_path / "cut.avi"))) < 20
    assert "is damaged" in caplog.text


def test_a_file_behind_a_url_is_still_a_file(toy, web):
    detector = Detector(toy)
    assert_whole_clip([time.sleep(0.005) or seen for seen in detector.stream(f"{web}/clip.avi")])
    assert len(list(detector.stream(f"{web}/still.jpg"))) == 1


def test_sources_take_turns_and_a_dead_one_holds_up_none(toy, camera, web, clip, until):
    sources = {"door": camera.url, "yard": f"{web}/live", "dead": f"rtsp://127.0.0.1:{free_port()}/", "file": clip}
    with Detector(toy).stream(sources) as stream:
        until(lambda: stream.status["door"].connected and stream.status["yard"].connected)
        names = [time.sleep(0.05) or seen.source for seen in itertools.islice(stream, 12)]
        assert min(map(names.count, ("door", "yard", "file"))) >= 3
        assert stream.status["dead"].problem == "Connection refused"
    assert not readers()


def test_a_slow_consumer_gets_the_newest_frame_and_a_count_of_the_rest(toy, camera):
    with Detector(toy).stream(camera.url) as stream:
        seen, ages = [], []
        for one in itertools.islice(stream, 8):
            seen.append(one)
            ages.append(age(one.frame))
            time.sleep(0.25)
        (status,) = stream.status.values()
    # A queue would be more than a second behind by now. benchmarks/runtime.py measures the lag itself.
    assert statistics.median(ages[-3:]) < 0.5
    assert status.frames == 8 and status.dropped == sum(one.dropped for one in seen) == seen[-1].number - 7 > 20


def test_it_resumes_after_the_server_restarts_and_shows_no_password(toy, camera, until, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    with Detector(toy).stream(camera.url) as stream:
        first, (status,) = next(stream), stream.status.values()
        assert PASSWORD not in str([(p.cmdline(), p.environ()) for p in readers()])
        camera.kill()
        until(lambda: status.problem == "Connection refused")
        camera.start()
        restarted = time.time()
        again = next(seen for seen in stream if seen.time > restarted)
        assert again.number > first.number and (status.connected, status.reconnects) == (True, 1)
        shown = f"{again!r} {again.to_record()} {stream.status} {stream.plan}"
    assert PASSWORD not in shown + caplog.text and capfd.readouterr() == ("", "")


def test_a_stalled_source_is_reopened_and_never_hangs_close(toy, camera, until):
    stream = Detector(toy).stream(camera.url, timeout=1)
    (status,) = stream.status.values()
    consumer = threading.Thread(target=list, args=(stream,), daemon=True)
    consumer.start()
    until(lambda: status.frames)
    camera.server.send_signal(signal.SIGSTOP)
    until(lambda: "no frames" in str(status.problem))
    camera.server.send_signal(signal.SIGCONT)
    until(lambda: status.reconnects)
    camera.server.send_signal(signal.SIGSTOP)
    stream.close()
    consumer.join(5)
    assert not consumer.is_alive() and not readers()


def test_no_reader_outlives_its_stream_its_detector_or_its_application(toy, until):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"rtsp://127.0.0.1:{mute.getsockname()[1]}/"
        with Detector(toy) as detector:
            forgotten, kept = detector.stream(url), detector.stream(url)
            until(lambda: len(readers()) == 2)
            del forgotten
            assert len(readers()) == 1
        assert not readers() and not list(kept)
        script = "import sys; from edgewright.runtime import Detector; list(Detector(sys.argv[1]).stream(sys.argv[2]))"
        with subprocess.Popen([sys.executable, "-c", script, toy, url]) as application:
            until(psutil.Process(application.pid).children)
            orphans = psutil.Process(application.pid).children()
            application.kill()
        until(lambda: not any(p.is_running() and p.status() != "zombie" for p in orphans))


def test_a_source_that_never_opens_is_an_error_with_its_cause(toy, camera):
    detector = Detector(toy)
    with pytest.raises(InputError, match=rf"^rtsp://127.0.0.1:{camera.port}: 401 Unauthorized$"):
        next(detector.stream(camera.url.replace(PASSWORD, "mistyped")))
    with pytest.raises(InputError, match="camera 63: it cannot be opened"):
        next(detector.stream(63))


def test_a_gstreamer_pipeline_runs_or_says_what_is_missing(toy):
    stream = Detector(toy).stream("videotestsrc num-buffers=9 ! video/x-raw,format=NV12,width=96,height=64 ! appsink")
    if re.search(r"GStreamer:\s+YES", cv2.getBuildInformation()):
        assert [seen.frame.shape for seen in stream] == [(64, 96, 3)] * 9
    else:
        with pytest.raises(InputError, match="built without GStreamer"):
            next(stream)


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("rtsp://admin:hush@cam.example:554/live", "rtsp://cam.example:554"),
        ("rtsp://admin:hu@hush@[::1]/live", "rtsp://[::1]"),
        ("rtsp://hush:12/hush@cam.example/live", "rtsp stream"),
        ("rtsp://admin:hush", "rtsp stream"),
        ("rtsp://cam.example/user=admin_password=hush.sdp", "rtsp://cam.example"),
        ("http://cam.example/video?pwd=hush", "http://cam.example"),
        ("http://cam.example/video?pwd=p@hush", "http stream"),
        ("rtspsrc location=rtsp://cam.example user-pw=hush ! decodebin", "rtspsrc pipeline"),
        ("rtsp:/admin:hush@cam.example", None),
        ("admin:hush@cam.example/live", None),
    ],
)
def test_a_name_holds_no_password(source, name):
    """Only the text is read: nothing is opened."""
    try:
        assert plan(source).addresses[0].name == name
    except InputError as error:
        assert name is None and "hush" not in str(error)
