"""The zoo's models, chosen for variety. One that does badly stays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import timm
import torch
import torchvision
import transformers
from torch import nn

from benchmarks.zoo.specimen import Inputs, Specimen, images, tokens

_SIDES = (128, 160)
_FIXED_SIDE = (224, 224)
_LENGTHS = (32, 48)
_AUDIO_SAMPLES = (8000, 12000)
_TWO_LAYERS = {"num_hidden_layers": 2}
_TWO_BY_TWO_LAYERS = {"encoder_layers": 2, "decoder_layers": 2}
_FEW_WORDS = {"vocab_size": 4096}


def _timm(name: str, sides: tuple[int, int] = _SIDES, **reduced: Any) -> Specimen:
    return Specimen(partial(timm.create_model, name, **reduced), images, sides, _describe(reduced))


def _torchvision(name: str, sides: tuple[int, int] = _SIDES, **options: Any) -> Specimen:
    return Specimen(partial(torchvision.models.get_model, name, **options), images, sides)


def _detector(name: str, head: str, **reduced: Any) -> Specimen:
    def draw(batch: int, side: int) -> Inputs:
        return {"images": list(images(batch, side).sigmoid())}

    build = partial(torchvision.models.get_model, name, weights_backbone=None, **reduced)
    return Specimen(build, draw, _SIDES, _describe(reduced), probe=head)


def _transformers(
    class_name: str,
    draw: Callable[[int, int], Inputs] = tokens,
    sizes: tuple[int, int] = _LENGTHS,
    **reduced: Any,
) -> Specimen:
    def build() -> nn.Module:
        model_class = getattr(transformers, class_name)
        return model_class(model_class.config_class(**reduced))

    return Specimen(build, draw, sizes, _describe(reduced))


def _describe(options: dict[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in options.items())


def _token_pairs(batch: int, length: int) -> Inputs:
    return tokens(batch, length) | {"decoder_input_ids": tokens(batch, length // 2)["input_ids"]}


def _waveforms(batch: int, samples: int) -> Inputs:
    return {"input_values": torch.randn(batch, samples)}


def _spectrograms_and_tokens(batch: int, length: int) -> Inputs:
    return {
        "input_features": torch.randn(batch, 80, 200),
        "decoder_input_ids": tokens(batch, length)["input_ids"],
    }


def _images_and_tokens(batch: int, length: int) -> Inputs:
    return tokens(batch, length) | {"pixel_values": images(batch, 224)}


def _clips(batch: int, side: int) -> Inputs:
    return torch.stack([images(batch, side) for _ in range(4)], dim=2)


SPECIMENS: dict[str, Specimen] = {
    # timm
    "resnet18": _timm("resnet18"),
    "seresnext26": _timm("seresnext26d_32x4d"),
    "resnest14": _timm("resnest14d"),
    "res2net": _timm("res2net50_26w_4s", layers=(1, 2, 1, 1)),
    "regnety": _timm("regnety_002"),
    "mobilenetv2": _timm("mobilenetv2_100"),
    "mobilenetv4": _timm("mobilenetv4_conv_small"),
    "tf_efficientnet": _timm("tf_efficientnet_b0"),
    "ghostnet": _timm("ghostnet_050"),
    "repvgg": _timm("repvgg_a0"),
    "densenet": _timm("densenet121", block_config=(3, 3, 3, 3)),
    "nf_resnet": _timm("nf_resnet26"),
    "convnext": _timm("convnext_atto"),
    "poolformer": _timm("poolformer_s12"),
    "mlp_mixer": _timm("mixer_s32_224", _FIXED_SIDE),
    "vit": _timm("vit_tiny_patch16_224", _FIXED_SIDE, depth=4),
    "swin": _timm("swin_tiny_patch4_window7_224", _FIXED_SIDE, depths=(2, 2, 1, 1)),
    "levit": _timm("levit_128s", _FIXED_SIDE, depth=(1, 1, 1)),
    "mobilevit": _timm("mobilevit_xxs", (128, 192)),
    # torchvision
    "alexnet": _torchvision("alexnet"),
    "squeezenet": _torchvision("squeezenet1_1"),
    "googlenet": _torchvision("googlenet", aux_logits=False, init_weights=False),
    "shufflenet": _torchvision("shufflenet_v2_x0_5"),
    "mobilenetv3": _torchvision("mobilenet_v3_small"),
    "r3d": Specimen(partial(torchvision.models.get_model, "r3d_18"), _clips, (32, 48)),
    "lraspp": _torchvision("lraspp_mobilenet_v3_large", weights_backbone=None),
    "deeplabv3": _torchvision("deeplabv3_mobilenet_v3_large", weights_backbone=None),
    "ssdlite": _detector("ssdlite320_mobilenet_v3_large", "head", num_classes=5),
    "retinanet": _detector("retinanet_resnet50_fpn", "head", num_classes=5, min_size=128),
    "faster_rcnn": _detector(
        "fasterrcnn_mobilenet_v3_large_320_fpn", "rpn.head", num_classes=5, min_size=160
    ),
    # transformers
    "bert": _transformers("BertModel", **_TWO_LAYERS),
    "distilbert": _transformers("DistilBertForSequenceClassification", n_layers=2),
    "deberta_v2": _transformers("DebertaV2Model", **_TWO_LAYERS, **_FEW_WORDS),
    "mpnet": _transformers("MPNetModel", **_TWO_LAYERS),
    "gpt2": _transformers("GPT2LMHeadModel", n_layer=2, **_FEW_WORDS),
    "llama": _transformers(
        "LlamaForCausalLM", **_TWO_LAYERS, **_FEW_WORDS, hidden_size=512, intermediate_size=1376
    ),
    "t5": _transformers("T5ForConditionalGeneration", _token_pairs, num_layers=2, **_FEW_WORDS),
    "clip": _transformers(
        "CLIPModel", _images_and_tokens, text_config=_TWO_LAYERS, vision_config=_TWO_LAYERS
    ),
    "segformer": _transformers(
        "SegformerForSemanticSegmentation", images, _SIDES, depths=(1, 1, 1, 1)
    ),
    "wav2vec2": _transformers("Wav2Vec2ForCTC", _waveforms, _AUDIO_SAMPLES, **_TWO_LAYERS),
    "conformer": _transformers("Wav2Vec2ConformerModel", _waveforms, _AUDIO_SAMPLES, **_TWO_LAYERS),
    "whisper": _transformers(
        "WhisperModel", _spectrograms_and_tokens, **_TWO_BY_TWO_LAYERS, max_source_positions=100
    ),
}
