"""The HTTP interface, in this process."""

import asyncio
import gc
import io
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

import ftn_platform as ftn
from ftn_platform.images import Picture
from ftn_platform.serving.model import Model
from ftn_platform.serving.options import Options
from ftn_platform.serving.request_queue import RequestQueue
from ftn_platform.serving.routes import create_app

TOKEN = "a-token-for-this-test"


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "png")
    return file.getvalue()


@pytest.fixture
def serve(dial):
    def serve(model=dial, token=None, **limits):
        model.save("my dïal")
        return TestClient(create_app(Options(model="my dïal", **limits), token), "http://127.0.0.1:8000")

    return serve


@pytest.fixture
def photo(photos):
    Path("in.png").write_bytes(content := (photos / "test" / "1.png").read_bytes())
    return content


@pytest.mark.parametrize(
    ("query", "options", "out"),
    [
        ("alpha=0.3", ("--alpha", 0.3), "out.png"),
        ("level=auto", ("--level", "auto"), "out.png"),
        ("level=35", ("--level", 35), "out.png"),
        ("alpha=1&format=jpeg", ("--alpha", 1), "out.jpeg"),
        ("", ("--alpha-map", "map.png"), "out.png"),
    ],
)
def test_a_reply_is_the_file_that_apply_writes(serve, cli, photo, query, options, out):
    Path("map.png").write_bytes(mask := png(np.uint8([[0, 90], [160, 255]])))
    body = {"content": photo} if query else {"files": {"image": photo, "alpha_map": mask}}
    reply = serve().post(f"/v1/apply?{query}", **body)
    alpha = cli("apply", "my dïal", "in.png", "-o", out, *options, "--json").json["alpha"]
    assert reply.content == Path(out).read_bytes()
    assert reply.headers["content-type"] == f"image/{out[4:]}"
    assert reply.headers["x-alpha"] == (str(alpha) if query else "map")


def test_a_reply_keeps_the_metadata_that_apply_keeps(serve, cli, photo):
    Image.open("in.png").save("in.jpg", xmp=b"<x>The artist</x>")
    reply = serve().post("/v1/apply?alpha=1", content=Path("in.jpg").read_bytes())
    assert cli("apply", "my dïal", "in.jpg", "-o", "out.jpg", "--alpha", 1).status == 0
    assert reply.content == Path("out.jpg").read_bytes()
    assert b"The artist" in reply.content


def pixels(reply):
    assert reply.status_code == 200, reply.text
    return np.asarray(Image.open(io.BytesIO(reply.content)), int)


def test_a_maps_black_and_white_can_stand_for_any_alpha(serve, photo):
    client, mask = serve(), png(np.uint8([[0] * 8 + [255] * 8]))
    mixed = pixels(client.post("/v1/apply?map_black=1&map_white=-1", files={"image": photo, "alpha_map": mask}))
    assert abs(mixed - pixels(client.post("/v1/apply?alpha=1", content=photo)))[:, :14].max() <= 1
    assert np.array_equal(mixed[:, 36:], np.asarray(Image.open("in.png"))[:, 36:])


def test_an_upload_is_kept_for_its_key_alone_and_within_a_bound(serve, photo, monkeypatch):
    keys = [{"x-upload-key": f"{number:032x}"} for number in range(3)]
    with serve(max_megabytes=1.2 * len(photo) / 1e6) as client:

        def statuses():
            return [client.post("/v1/apply?alpha=1", headers=key).status_code for key in keys]

        first = client.post("/v1/apply?alpha=1", content=photo, headers=keys[0])
        assert client.post("/v1/apply?alpha=1", headers=keys[0]).content == first.content
        assert (statuses(), client.post("/v1/apply?alpha=1").status_code) == ([200, 410, 410], 400)
        for key in keys[1:]:
            client.post("/v1/inspect", content=photo, headers=key)
        assert statuses() == [410, 200, 200]

    monkeypatch.setattr("ftn_platform.serving.kept_uploads.KEPT_SECONDS", 0)
    client = serve()
    client.post("/v1/inspect", content=photo, headers=keys[0])
    assert statuses() == [410] * 3


def test_an_image_is_inspected_and_decoded_as_apply_would_take_it(serve, photo):
    client, noise = serve(), png(np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8))
    for content, in_range in ((photo, True), (noise, False)):
        estimate = client.post("/v1/inspect", content=content).json()["estimate"]
        assert (estimate["in_range"], estimate["level"] <= 80) == (in_range, in_range)
        assert str(estimate["alpha"]) == client.post("/v1/apply?level=auto", content=content).headers["x-alpha"]

    (exif := Image.Exif())[274] = 6
    (small := Image.open("in.png").crop((0, 0, 12, 8))).save("turned.tiff", exif=exif)
    turned = Path("turned.tiff").read_bytes()
    found = client.post("/v1/inspect", content=turned).json()
    assert (found["format"], found["width"], found["height"], found["estimate"]) == ("tiff", 8, 12, None)
    assert "16×16" in found["problem"]
    assert np.array_equal(pixels(client.post("/v1/decode", content=turned)), np.rot90(small, -1))
    assert client.post("/v1/inspect", content=photo[:-500]).status_code == 400


@pytest.mark.parametrize("method", [ftn.FTN(), ftn.CFSNet()], ids=["folds", "adds layers"])
def test_a_crop_with_the_described_margin_gives_the_whole_images_output(disturb, method):
    model = Model(disturb(ftn.attach(ftn.build_network("adafm-net", channels=8, blocks=1), method)), "dial", "1")
    image = np.random.default_rng(0).integers(0, 256, (9, 121, 3), np.uint8)
    whole, cropping = model.apply(Picture(image), 0.7).pixels.astype(int), model.describe()["cropping"]
    margin, multiple = cropping["margin"], cropping["multiple"]
    assert cropping["exact"]

    @given(st.integers(0, 120), st.integers(1, 40))
    def check(left, width):
        start, stop = max((left - margin) // multiple * multiple, 0), -(-(left + width + margin) // multiple) * multiple
        part = model.apply(Picture(image[:, start:stop]), 0.7).pixels[:, left - start :][:, :width]
        assert abs(part - whole[:, left : left + width]).max() <= 1

    check()


@pytest.mark.parametrize("method", [ftn.FTN(), ftn.CFSNet()], ids=["folds", "adds layers"])
def test_requests_with_different_alpha_do_not_affect_each_other(serve, disturb, photo, method):
    alphas = [step / 7 for step in range(8)]
    with serve(disturb(ftn.attach(ftn.build_network("adafm-net", channels=8, blocks=1, skip=True), method))) as client:

        def ask(alpha):
            return client.post(f"/v1/apply?alpha={alpha}", content=photo).content

        alone = list(map(ask, alphas))
        with ThreadPoolExecutor(8) as clients:
            assert list(clients.map(ask, alphas * 3)) == alone * 3
    assert len(set(alone)) == 8


def test_only_a_few_folds_are_kept(dial):
    model, picture = Model(dial, "dial", "1"), Picture(np.zeros((8, 8, 3), np.uint8))

    def networks_after(alphas):
        for alpha in alphas:
            model.apply(picture, alpha)
        gc.collect()
        return sum(type(thing) is type(dial.network) for thing in gc.get_objects())

    assert networks_after(np.linspace(0, 0.4, 8)) == networks_after(np.linspace(0.5, 1, 20))


def test_a_mistake_gets_a_4xx_with_its_cause_and_the_version(serve, photo):
    client = serve(max_megabytes=0.02, max_megapixels=0.01)
    wide = png(np.zeros((100, 101), np.uint8))
    mistakes = [
        ("", {"content": photo}, 400, "exactly one"),
        ("alpha=0&level=30", {"content": photo}, 400, "exactly one"),
        ("alpha=0", {"files": {"image": photo, "alpha_map": photo}}, 400, "exactly one"),
        ("alpah=1", {"content": photo}, 400, "Did you mean 'alpha'?"),
        ("alpha=1.1", {"content": photo}, 400, "from -1 to 1"),
        ("alpha=0.2&alpha=0.8", {"content": photo}, 400, "'alpha' more than once"),
        ("alpha=0&format=png&format=bmp", {"content": photo}, 400, "'format' more than once"),
        ("alpha=0", {"files": [("image", photo), ("image", photo)]}, 400, "'image' twice"),
        ("alpha=0&map_black=0.5", {"content": photo}, 400, "apply to an α-map"),
        ("map_white=2", {"files": {"image": photo, "alpha_map": photo}}, 400, "from -1 to 1"),
        ("alpha=0", {"content": photo, "headers": {"x-upload-key": "1234"}}, 400, "32 random"),
        ("alpha=0", {"headers": {"x-upload-key": "0" * 32}}, 410, "Send the image again"),
        ("alpha=nan", {"content": photo}, 400, "finite"),
        ("level=85", {"content": photo}, 400, "from 0 to 80"),
        ("alpha=1&format=gif", {"content": photo}, 400, "'png'"),
        ("alpha=1", {}, 400, "no image"),
        ("alpha=1", {"content": photo[:-500]}, 400, "damaged"),
        ("alpha=1", {"files": {"imgae": photo}}, 400, "Did you mean 'image'?"),
        ("", {"files": {"image": photo}, "data": {"alpha": "1"}}, 400, "in the query"),
        ("alpha=1", {"content": b"x", "headers": {"content-type": "multipart/form-data"}}, 400, "boundary"),
        ("alpha=1", {"content": b"<svg/>"}, 415, "not a PNG"),
        ("alpha=1", {"content": bytes(20_001)}, 413, "0.02 MB"),
        ("alpha=1", {"content": iter([bytes(15_000)] * 2)}, 413, "0.02 MB"),
        ("alpha=1", {"content": wide}, 413, "101×100"),
        ("", {"files": {"image": photo, "alpha_map": wide}}, 413, "The α-map is 101×100"),
    ]
    version = client.get("/v1/model").json()["version"]
    for query, request, status, cause in mistakes:
        reply = client.post(f"/v1/apply?{query}", **request)
        assert (reply.status_code, reply.headers["x-model-version"]) == (status, version), cause
        assert cause in reply.json()["detail"]
    assert "ftn_queue_length 0.0" in client.get("/metrics").text


@pytest.mark.filterwarnings("ignore:::PIL.TiffImagePlugin")
def test_no_damage_to_a_file_makes_the_server_fail(serve, photo):
    client = serve(max_megapixels=0.1)
    files = [
        client.post(f"/v1/apply?alpha=0&format={kind}", content=photo).content
        for kind in ("png", "jpeg", "webp", "tiff", "bmp")
    ]

    @given(st.sampled_from(files), st.integers(2, 60), st.binary(min_size=1, max_size=8), st.text(max_size=8))
    def check(content, place, junk, text):
        damaged = content[:place] + junk + content[place + len(junk) :]
        assert client.post("/v1/apply?alpha=0.5", content=damaged).status_code in (200, 400, 413, 415)
        assert client.post("/v1/apply", params={"level": text}, content=photo).status_code in (200, 400)

    check()


def test_the_limit_on_pixels_counts_the_output(serve, photo):
    enlarging = ftn.attach(ftn.build_network("esrgan", channels=8, blocks=1, scale=2), ftn.FTN())
    assert serve(enlarging, max_megapixels=0.01).post("/v1/apply?alpha=0", content=photo).status_code == 413


def test_a_server_does_not_start_on_a_model_with_no_finite_output(serve, dial):
    dial.network.head.bias.data.fill_(float("inf"))
    with pytest.raises(ftn.UserError, match="not finite"):
        serve()


def test_with_no_token_only_this_machines_own_pages_are_answered(serve):
    client = serve()
    for headers, status in [
        ({"host": "localhost:8000"}, 200),
        ({"host": "[::1]:8000"}, 200),
        ({"origin": "http://127.0.0.1:8000"}, 200),
        ({"host": "rebound.example:8000"}, 403),
        ({"host": "127.0.0.1.example"}, 403),
        ({"origin": "https://other.example"}, 403),
        ({"origin": "http://127.0.0.1:9000"}, 403),
        ({"origin": "null"}, 403),
    ]:
        assert client.get("/v1/model", headers=headers).status_code == status, headers


def test_a_token_guards_all_but_the_probes_and_the_page(serve):
    client = serve(token=TOKEN)
    for path in ("/healthz", "/readyz", "/", "/page.js", "/viewer.js"):
        assert client.get(path, headers={"host": "pod.example"}).status_code == 200
    for path in ("/v1/model", "/metrics", "/openapi.json", "/v1/apply", "/v1/inspect", "/v1/decode"):
        for wrong in ("", f"Basic {TOKEN}", f"Bearer {TOKEN}x", "Bearer é".encode()):
            assert client.get(path, headers={"authorization": wrong}).status_code == 401
    assert client.get("/v1/model", headers={"authorization": f"Bearer {TOKEN}"}).status_code == 200


def test_the_server_describes_its_model_its_interface_and_its_traffic(serve, photo):
    client = serve()
    reply = client.get("/v1/model")
    assert reply.headers["x-model-name"] == "my%20d%C3%AFal"
    assert reply.json()["calibration"] == {"levels": [20, 50, 80], "alphas": [0, 0.6, 1]}
    operation = client.get("/openapi.json").json()["paths"]["/v1/apply"]["post"]
    assert {parameter["name"] for parameter in operation["parameters"]} >= {"alpha", "level", "format"}
    client.post("/v1/apply?alpha=0", content=photo)
    client.get("/made-up")
    metrics = client.get("/metrics").text
    assert f'ftn_requests_total{{route="/v1/apply",status="200",version="{reply.json()["version"]}"}} 1.0' in metrics
    assert "made-up" not in metrics


@pytest.mark.parametrize("leaves_by", ["disconnect", "cancellation"])  # As uvicorn and Ray Serve report it.
def test_a_full_queue_refuses_and_a_request_that_leaves_frees_its_slot(leaves_by):
    async def scenario():
        queue, finish, ran, messages = RequestQueue(2), threading.Event(), [], asyncio.Queue()

        async def request(work, receive=None):
            with queue.slot():
                return await queue.run(work, receive or asyncio.Queue().get)

        running = asyncio.create_task(request(finish.wait))
        waiting = asyncio.create_task(request(lambda: ran.append("left"), messages.get))
        await asyncio.sleep(0)
        try:
            with pytest.raises(HTTPException, match="503"):
                await request(list)
            if leaves_by == "disconnect":
                messages.put_nowait({"type": "http.disconnect"})
            else:
                waiting.cancel()
            with pytest.raises(ClientDisconnect if leaves_by == "disconnect" else asyncio.CancelledError):
                await waiting
            assert queue.length == 1
        finally:
            finish.set()
        await running
        await request(lambda: ran.append("next"))
        assert ran == ["next"]

    asyncio.run(scenario())
