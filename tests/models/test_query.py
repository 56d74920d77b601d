"""DETR and YOLOS against transformers."""

import json
import shutil

import pytest
import safetensors.torch
import torch

from edgewright.models.loading import load_checkpoint
from edgewright.models.network import Targets
from edgewright.models.parts.boxes import about
from edgewright.models.parts.losses.hungarian import set_loss
from edgewright.models.training.start import fine_tuned
from edgewright.runtime import InputError

transformers = pytest.importorskip("transformers")

NAMES = {0: "N/A", 1: "cat", 2: "N/A", 3: "dog"}
RESNET = {"model_type": "resnet", "embedding_size": 8, "hidden_sizes": [16, 16, 32, 48], "depths": [1, 2, 1, 1]}
TIMM = {"model_type": "timm_backbone", "backbone": "resnet18", "out_indices": [1, 2, 3, 4]}


def detr(backbone=RESNET, **more):
    sizes = {"d_model": 32, "num_queries": 7, "encoder_layers": 1, "decoder_layers": 2}
    sizes |= {"encoder_attention_heads": 2, "decoder_attention_heads": 4, "encoder_ffn_dim": 24, "decoder_ffn_dim": 40}
    inner = transformers.AutoConfig.for_model(**backbone)
    return transformers.DetrForObjectDetection(
        transformers.DetrConfig(backbone_config=inner, id2label=NAMES, **sizes | more)
    )


def yolos(**more):
    sizes = {"hidden_size": 24, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 40}
    sizes |= {"image_size": [48, 80], "num_detection_tokens": 7}
    return transformers.YolosForObjectDetection(transformers.YolosConfig(id2label=NAMES, **sizes | more))


def saved(make, folder):
    """With weights under which every layer shows in the outputs."""
    torch.manual_seed(0)
    model = make().eval()
    for name, value in model.state_dict().items():
        if value.is_floating_point():
            scales = value.ndim == 1 and name.endswith(("weight", "running_var"))
            spread = value[0].numel() ** -0.5 if value.ndim > 1 and "embeddings" not in name[-20:] else 0.3
            value.copy_(torch.rand_like(value) + 0.5 if scales else torch.randn_like(value) * spread)
    model.save_pretrained(folder)
    return model


@torch.no_grad()
def assert_same(model, path):
    loaded, network = load_checkpoint(path)
    pixels = torch.randn(2, 3, 96, 128)
    expected, (box, logits) = model(pixels), (x[..., 0].transpose(1, 2) for x in network(pixels))
    torch.testing.assert_close(box.sigmoid(), expected.pred_boxes, atol=2e-5, rtol=0)
    torch.testing.assert_close(logits, expected.logits[..., :-1] - expected.logits[..., -1:], atol=1e-4, rtol=0)
    return loaded


@pytest.mark.parametrize(
    "make",
    [
        detr,
        lambda: detr(RESNET | {"downsample_in_bottleneck": True}, position_embedding_type="learned"),
        lambda: detr(RESNET | {"layer_type": "basic", "downsample_in_first_stage": True}, auxiliary_loss=True),
        lambda: detr(TIMM, activation_function="gelu"),
        lambda: detr(TIMM | {"output_stride": 16}),
        yolos,
        lambda: yolos(use_mid_position_embeddings=False, qkv_bias=False, patch_size=8, layer_norm_eps=0.1),
    ],
)
def test_what_transformers_saves_gives_its_outputs(tmp_path, make):
    assert assert_same(saved(make, tmp_path), tmp_path).spec.names == ("N/A 0", "cat", "N/A 2", "dog")


@pytest.mark.parametrize("make", [detr, yolos])
def test_the_names_of_transformers_4_and_5_load_from_either_file(tmp_path, make):
    model = saved(make, tmp_path)
    stored = tmp_path / "model.safetensors"
    # It writes the names of version 4, and has those of version 5 in memory.
    assert safetensors.torch.load_file(stored).keys() != model.state_dict().keys()
    assert_same(model, stored)
    stored.unlink()
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    assert_same(model, tmp_path)


def test_the_input_is_prepared_as_the_folder_says(tmp_path):
    saved(yolos, tmp_path)
    assert load_checkpoint(tmp_path)[0].spec.input.mean == (123.675, 116.28, 103.53)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": 0.25}))
    given = load_checkpoint(tmp_path)[0].spec.input
    assert (given.color, given.mean, given.std, given.fit) == ("rgb", (127.5,) * 3, (63.75,) * 3, "stretch")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "rt_detr"}, "model_type is 'rt_detr'"),
        ({"encoder_attention_heads": 5}, "cannot be split into 5 heads"),
        ({"encoder_attention_heads": 0}, "heads must be a whole number from 1"),
        ({"activation_function": "mish"}, "activation is 'mish'"),
        ({"backbone_config": {"model_type": "swin"}}, "backbone is a 'swin'"),
        ({"backbone_config": TIMM | {"backbone": "hf-hub:some/one"}}, "there is no .*backbone"),
        (None, "needs its config.json"),
    ],
)
def test_a_config_that_does_not_fit_is_named(tmp_path, change, message):
    saved(detr, tmp_path)
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change if change else {}))
    with pytest.raises(InputError, match=message):
        load_checkpoint(tmp_path / "model.safetensors")


def test_a_name_fetches_the_configurations_and_the_weights_alone(tmp_path, monkeypatch):
    import huggingface_hub

    model, asked = saved(yolos, tmp_path), []
    shutil.move(tmp_path / "model.safetensors", tmp_path / "pytorch_model.bin")

    def download(repository, file, revision):
        asked.append((repository, revision, file))
        if not (tmp_path / file).exists():
            raise huggingface_hub.errors.EntryNotFoundError("404")
        return tmp_path / file

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert_same(model, type(tmp_path)("hf:org/model@v2"))
    files = ["config.json", "preprocessor_config.json", "model.safetensors", "pytorch_model.bin"]
    assert asked == [("org/model", "v2", file) for file in files]
    (tmp_path / "config.json").unlink()
    with pytest.raises(InputError, match=r"hf:org/model: config.json cannot be downloaded"):
        load_checkpoint(type(tmp_path)("hf:org/model"))


@pytest.mark.parametrize("counts", [(3, 0, 5), (0, 0, 0), (9, 1, 2)])
def test_the_loss_is_that_of_transformers(counts):
    torch.manual_seed(sum(counts))
    model, box, logits = yolos(), torch.randn(3, 4, 7, 1), torch.randn(3, 4, 7, 1)
    labels = [{"class_labels": torch.randint(4, (n,)), "boxes": torch.rand(n, 4) * 0.4 + 0.2} for n in counts]
    classes, boxes = (torch.cat([one[key] for one in labels]) for key in ("class_labels", "boxes"))
    targets = Targets(torch.arange(3).repeat_interleave(torch.tensor(counts)), about(*boxes.split(2, 1)), classes)
    theirs = torch.nn.functional.pad(logits[..., 0].transpose(1, 2), (0, 1))
    expected = model.loss_function(theirs, labels, "cpu", box[..., 0].transpose(1, 2).sigmoid(), model.config)[0]
    torch.testing.assert_close(sum(set_loss([box, logits], targets).values()), expected)


@pytest.mark.parametrize("make", [lambda: detr(dropout=0.0), yolos])
def test_fine_tuning_starts_from_the_logits_of_known_classes(tmp_path, make):
    """In training too, where batch norm would otherwise take the statistics of the batch."""
    saved(make, tmp_path)
    (loaded, network), pixels = load_checkpoint(tmp_path), torch.randn(1, 3, 64, 64)
    tuned = fine_tuned(loaded, ["dog", "fox"]).train()
    torch.testing.assert_close(tuned(pixels)[1][:, 0], network(pixels)[1][:, 3])
