"""Writes what transformers gives for CLIP and SigLIP, and what timm gives for its own format.

    pip install torch transformers timm pillow
    python experiments/encoders/reference_formats.py

The zip has a tiny random model of each kind, saved by its own library, and the vectors of those and
of the published models for the images of `reference.py`. This file does not import metaprox.
"""

import json
import shutil
import string
import tempfile
from pathlib import Path
from typing import Any

import timm
import tokenizers
import torch
import transformers
from PIL import Image
from reference import ZIP, write_images
from timm.models._hub import save_for_hf

CAPTIONS = ["a photo of cat.", "a photo of Golden-Retriever's 2 pups.", "a " * 90]
PUBLISHED = ("google/siglip-base-patch16-224", "timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k")
_TOWER = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
_TOWER |= {"intermediate_size": 16}
_VIT = {"img_size": 16, "patch_size": 4, "embed_dim": 8, "depth": 2, "num_heads": 2}
_TIMM: dict[str, dict[str, Any]] = {
    "resnet18": {"layers": (1, 2, 1, 1), "channels": (4, 4, 8, 8)},
    "vit_tiny_patch16_224": _VIT,
    "vit_small_patch14_dinov2": _VIT,
}


def _randomise(model: Any) -> None:
    """Fresh biases, gains and statistics are 0 or 1, which would hide a mistake in their use."""
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5) if "running_var" in name else tensor.normal_(0, 0.4)


def _write_joint(folder: Path) -> None:
    words = ["<unk>", "<s>", "</s>", *string.ascii_lowercase]
    text = _TOWER | {"vocab_size": len(words), "max_position_embeddings": 40}
    text |= {"pad_token_id": 2, "bos_token_id": 1, "eos_token_id": len(words) - 1}
    words[2], words[-1] = words[-1], words[2]  # CLIP's end has the highest id.
    vision = _TOWER | {"image_size": 16, "patch_size": 4}
    config = transformers.AutoConfig.for_model(
        folder.name, text_config=text, vision_config=vision, projection_dim=6
    )
    _randomise(model := transformers.AutoModel.from_config(config))
    model.save_pretrained(folder)
    vocabulary = {word: index for index, word in enumerate(words)}
    letters = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], unk_token="<unk>"))
    template: Any = tokenizers.processors.TemplateProcessing  # Its arguments differ by version.
    letters.post_processor = template(
        "<s> $A </s>", special_tokens=[(x, vocabulary[x]) for x in ("<s>", "</s>")]
    )
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=letters, pad_token="</s>")
    tokenizer.save_pretrained(folder)
    square = {"height": 16, "width": 16}
    if folder.name == "clip":
        processor = transformers.CLIPImageProcessorPil(size={"shortest_edge": 16}, crop_size=square)
    else:
        processor = transformers.SiglipImageProcessorPil(size=square)
    processor.save_pretrained(folder)


def _write_timm(folder: Path, name: str, arguments: dict[str, Any]) -> None:
    settings = {"input_size": (3, 16, 16), "crop_pct": 0.84}
    _randomise(model := timm.create_model(name, pretrained_cfg_overlay=settings, **arguments))
    save_for_hf(model, folder, model_args=arguments, safe_serialization=True)


def _joint_vectors(name: str, images: list[Any]) -> dict[str, Any]:
    model = transformers.AutoModel.from_pretrained(name).eval()
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    length = model.config.text_config.max_position_embeddings
    tokens = transformers.AutoTokenizer.from_pretrained(name)(
        CAPTIONS, padding="max_length", truncation=True, max_length=length, return_tensors="pt"
    )
    found = {
        "images": model.get_image_features(**processor(images, return_tensors="pt")),
        "captions": model.get_text_features(input_ids=tokens["input_ids"]),
    }
    return {kind: output.pooler_output.tolist() for kind, output in found.items()}


def _timm_vectors(name: str, images: list[Any]) -> dict[str, Any]:
    model = timm.create_model(name, pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return {"images": model(torch.stack([transform(image) for image in images])).tolist()}


@torch.no_grad()
def main() -> None:
    """Rewrites the zip."""
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        root, vectors = Path(scratch), {}
        images = [Image.open(path).copy() for path in write_images(root / "images")]
        shutil.rmtree(root / "images")
        for name in ("clip", "siglip"):
            _write_joint(root / name)
            vectors[name] = _joint_vectors(str(root / name), images)
        for name, arguments in _TIMM.items():
            _write_timm(root / name, name, arguments)
            vectors[name] = _timm_vectors(f"local-dir:{root / name}", images)
        for name in PUBLISHED:
            is_timm = name.startswith("timm/")
            vectors[name] = (
                _timm_vectors(f"hf-hub:{name}", images) if is_timm else _joint_vectors(name, images)
            )
        versions = {x.__name__: x.__version__ for x in (torch, transformers, timm)}
        record = {"versions": versions, "captions": CAPTIONS, "vectors": vectors}
        (root / "formats.json").write_text(json.dumps(record))
        shutil.make_archive(str(ZIP.with_name("formats")), "zip", root)


if __name__ == "__main__":
    main()
