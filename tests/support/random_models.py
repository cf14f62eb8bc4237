"""Folders of models with random weights, for tests and benchmarks that must not download any."""

import json

import open_clip
import timm
import torch
from safetensors.torch import save_file
from transformers import DetrConfig, DetrForObjectDetection, DetrImageProcessor, ResNetConfig


def save_resnet18(folder):
    """In timm's layout, for `actions train --backbone FOLDER` and `mix learn --backbone local-dir:FOLDER`."""
    torch.manual_seed(0)
    network = timm.create_model("resnet18", zero_init_last=False)
    folder.mkdir(parents=True)
    save_file(network.state_dict(), folder / "model.safetensors")
    config = {"architecture": "resnet18", "num_classes": 1000, "pretrained_cfg": network.pretrained_cfg}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def save_detector(folder, tiny=True):
    """A DETR with COCO's 91 classes, of which it names two. Unless `tiny`, it has the sizes of DETR ResNet-50."""
    stages = {"embedding_size": 8, "hidden_sizes": [8, 8, 16, 16], "depths": [1] * 4} if tiny else {}
    layers = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "num_queries": 5} if tiny else {}
    labels = {index: f"class {index}" for index in range(91)} | {1: "person", 62: "chair"}
    backbone = ResNetConfig(out_features=["stage4"], **stages)
    torch.manual_seed(0)
    DetrForObjectDetection(DetrConfig(backbone_config=backbone, id2label=labels, **layers)).save_pretrained(folder)
    DetrImageProcessor().save_pretrained(folder)
    return folder


def save_open_clip(folder, architecture):
    """At its real size, but with CLIP's tokenizer, which needs no download."""
    config = open_clip.get_model_config(architecture)
    config["text_cfg"] = open_clip.get_model_config("ViT-B-32")["text_cfg"]
    folder.mkdir(parents=True)
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    torch.manual_seed(0)
    network = open_clip.create_model(f"local-dir:{folder}", load_weights=False)
    save_file(network.state_dict(), folder / "open_clip_model.safetensors")
    return folder
