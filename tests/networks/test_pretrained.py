"""A checkpoint from elsewhere as the base."""

import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import safetensors.torch
import spandrel
import torch
from torch.nn import functional
from torch.testing import assert_close

import ftn_platform as ftn
from ftn_platform import storage
from ftn_platform.config import load_pipeline
from ftn_platform.networks import Pretrained


def build(file):
    return ftn.build_network("pretrained", checkpoint=str(file))


@pytest.fixture
def quick(tiny):
    return [override for override in tiny if not override.startswith("network.")]


@pytest.mark.parametrize("name", ["DRUNet", "RCAN", "SwinIR"])
@pytest.mark.parametrize("size", [(1, 1), (5, 19), (24, 16)])
def test_it_gives_what_spandrel_gives_at_any_size(checkpoint, name, size):
    file, x = checkpoint(name), torch.rand(1, 3, *size)
    assert_close(build(file)(x).clamp(0, 1), spandrel.ModelLoader().load_from_file(file).eval()(x.clone()))


def test_spandrels_private_call_passes_gradients_and_does_not_clip(checkpoint):
    output = build(checkpoint("DRUNet"))(100 * torch.randn(1, 3, 8, 8))
    assert output.requires_grad
    assert output.min() < 0 < 1 < output.max()


@pytest.mark.parametrize("colours", [1, 3])
def test_ffdnet_takes_blocks_of_pixels_and_a_noise_map(checkpoint, colours):
    network = build(checkpoint("DnCNN", in_nc=4 * colours + 1, out_nc=4 * colours, nb=8, act_mode="R", mode="FDnCNN"))
    x = torch.rand(2, colours, 9, 14)
    even = torch.cat([x, x[..., -1:, :]], dim=2)
    blocks = [even[:, [c], row::2, column::2] for c in range(colours) for row in (0, 1) for column in (0, 1)]
    y = network.model.model(torch.cat([*blocks, torch.full((2, 1, 5, 7), 15 / 255)], dim=1))
    assert_close(network(x), functional.pixel_shuffle(y, 2)[..., :9, :])
    assert (network.traits.colours, network.traits.scale, network.traits.local) == (colours, 1, True)


def test_a_damaged_copy_in_storage_is_never_used_and_is_replaced(checkpoint):
    original, folder = Pretrained(checkpoint=checkpoint("Compact")), storage.locate("store/pretrained")
    copy = Path((stored := original.stored(folder)).checkpoint)
    content = copy.read_bytes()
    weights = next(iter(torch.load(copy).values())).numpy().tobytes()
    copy.write_bytes(content.replace(weights, bytes(len(weights))))
    for use in (stored.build, stored.inputs):
        with pytest.raises(ftn.UserError, match="damaged"):
            use()
    assert original.stored(folder) == stored
    assert copy.read_bytes() == content


def test_a_checkpoint_that_changes_while_it_is_stored_is_stored_under_its_own_hash():
    class Changing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", "8")
            self.end_headers()
            self.wfile.write(os.urandom(8))

    with HTTPServer(("127.0.0.1", 0), Changing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/x.pth"
            stored = Pretrained(checkpoint=url).stored(storage.locate("pretrained"))
        finally:
            server.shutdown()
    assert stored.inputs()["sha256"].startswith(Path(stored.checkpoint).parent.name)


def test_a_checkpoint_reads_the_same_however_it_was_saved(checkpoint):
    state = torch.load(checkpoint("Compact"))
    torch.save({"params_ema": {f"module.{key}": value for key, value in state.items()}, "iter": 5}, "训练 1.PTH")
    torch.save(state, "old.ckpt", _use_new_zipfile_serialization=False)
    safetensors.torch.save_file(state, "misnamed.pth")
    for file in ("训练 1.PTH", "old.ckpt", "misnamed.pth"):
        assert_close(build(file).state_dict(), state, rtol=0, atol=0)


def test_keys_that_spandrel_renames_are_exported_as_they_were(checkpoint, disturb):
    names = {"model.0.": "conv_first.", "model.1.sub.1.": "conv_body.", "model.1.sub.0.RDB": "body.0.rdb"}
    names |= {"model.3.": "conv_up1.", "model.6.": "conv_up2.", "model.8.": "conv_hr.", "model.10.": "conv_last."}
    state = {}
    for key, value in torch.load(checkpoint("ESRGAN", scale=4)).items():
        old = next(old for old in names if key.startswith(old))
        state[names[old] + key.removeprefix(old).replace(".0.", ".")] = value
    torch.save({"params": state}, "real-esrgan.pth")
    disturb(ftn.attach(build("real-esrgan.pth"), ftn.FTN())).save("dial")
    Path("real-esrgan.pth").unlink()
    ftn.export(ftn.load("dial"), "base.pth", alpha=0)
    assert_close(torch.load("base.pth"), state, rtol=0, atol=0)


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_loading_runs_no_code_and_bad_files_are_named(checkpoint):
    torch.save({"params": Payload()}, "code.pth")
    torch.save({"weight": torch.ones(2)}, "other.pth")
    Path("short.pth").write_bytes(Path(checkpoint("Compact")).read_bytes()[:900])
    checkpoint("DnCNN", in_nc=4, out_nc=4)
    cases = {"code": "never run", "short": "damaged", "other": "not recognise", "none": "not exist", "DnCNN": "RGB"}
    for name, cause in cases.items():
        with pytest.raises(ftn.UserError, match=f"{name}.pth.*{cause}|{cause} {name}.pth"):
            build(f"{name}.pth")
    assert not Path("ran").exists()


def test_setting_a_checkpoint_drops_the_pipelines_own_network():
    network = load_pipeline("quickstart", {"network.checkpoint": "x.pth"}).network
    assert network.model_dump() == {"name": "pretrained", "checkpoint": "x.pth"}


def test_training_skips_phase_1_takes_the_scale_and_goes_by_the_files_content(cli, quick, checkpoint):
    def train(file):
        options = [option for option in quick if not option.startswith("base.")]
        answer = cli("train", "quickstart", *options, f"network.checkpoint={file}", "--untracked", "--json")
        return answer.json["models"][0]["uri"]

    file = checkpoint("Compact", upscale=3)
    model = ftn.load(uri := train(file))
    assert_close(model.network.state_dict(), torch.load(file), rtol=0, atol=0)
    assert (model.task.scale, model(torch.rand(1, 3, 5, 7), alpha=1).shape) == (3, (1, 3, 15, 21))
    assert train(shutil.copy(file, "renamed.pth")) == uri
    assert train(checkpoint("Compact", upscale=3)) != uri


def test_base_steps_beside_a_checkpoint_fine_tune_it(cli, quick, checkpoint):
    file = checkpoint("Compact", upscale=1)
    answer = cli("train", "quickstart", *quick, f"network.checkpoint={file}", "base.steps=3", "--untracked", "--json")
    tuned, given = ftn.load(answer.json["models"][0]["uri"]).network.state_dict(), torch.load(file)
    assert 0 < max((tuned[name] - given[name]).abs().max() for name in given) < 1e-3


@pytest.mark.service
def test_two_workers_train_a_network_that_leaves_weights_unused(python, quick, checkpoint):
    options = (f"network.checkpoint={checkpoint('SPAN', norm=False)}", "resources.workers=2", "--untracked", "--json")
    (model,) = python("-m", "ftn_platform", "train", "quickstart", *quick, *options).json["models"]
    assert model["filter_mae"] > 0


@pytest.mark.service
def test_dncnn_as_it_is_gives_its_published_score(cli, reference_data):
    model, images = reference_data / "models" / "dncnn_25.pth", reference_data / "set12"
    own, other = cli("evaluate", model, images, "--levels", "25,50", "task.clip=false", "--json").json["levels"]
    assert (own["psnr"], other["psnr"]) == (pytest.approx(30.43, abs=0.03), pytest.approx(17.1, abs=0.06))
