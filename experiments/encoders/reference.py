"""Writes what transformers gives on PyTorch, which tests/encoders holds metaprox to.

    pip install torch transformers pillow
    python experiments/encoders/reference.py

The zip has the inputs, a tiny random model of each architecture, and the vectors of those and of
the published models. This file does not import metaprox.
"""

import json
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import torch
import transformers
from PIL import Image

ZIP = Path(__file__).parents[2] / "tests" / "encoders" / "reference"
PUBLISHED = (
    "facebook/dinov2-small",
    "google/vit-base-patch16-224",
    "microsoft/resnet-50",
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "sentence-transformers/all-mpnet-base-v2",
)
TEXTS = [
    "Where is my card?",
    "  Ich möchte   meine PIN ändern, s'il vous plaît. 我的卡丢了 🙂",
    "a",
    "The transfer of $1,250.50 failed; why?\nIt's been 3 days. " * 40,  # Past every limit.
]
_SIZES = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
_TEXT = _SIZES | {"intermediate_size": 16, "vocab_size": 64, "max_position_embeddings": 150}
_RESNET = {"embedding_size": 4, "hidden_sizes": [8, 8], "depths": [1, 2]}
_STATISTICS = {"image_mean": [0.5, 0.4, 0.3], "image_std": [0.2, 0.3, 0.4]}
_BIT = {"image_processor_type": "BitImageProcessor", "do_center_crop": True, "resample": 3}
_CONVNEXT = {"image_processor_type": "ConvNextImageProcessor", "size": 17, "crop_pct": 0.875}
TINY: dict[str, tuple[dict[str, Any], dict[str, Any] | None]] = {
    "dinov2": (
        _SIZES | {"image_size": 28, "patch_size": 4},
        _BIT | {"size": {"shortest_edge": 19}, "crop_size": {"height": 16, "width": 16}},
    ),
    "vit": (
        _SIZES | {"image_size": 16, "patch_size": 4, "intermediate_size": 16},
        {"image_processor_type": "ViTImageProcessor", "size": 16},
    ),
    "resnet": (_RESNET, _CONVNEXT | {"resample": 3}),
    "resnet.basic": (_RESNET | {"layer_type": "basic"}, _CONVNEXT | {"resample": 2}),
    **dict.fromkeys(("bert", "roberta", "xlm-roberta", "mpnet"), (_TEXT, None)),
    "distilbert": (
        {"dim": 8, "n_layers": 2, "n_heads": 2, "hidden_dim": 16}
        | {"vocab_size": 64, "max_position_embeddings": 150},
        None,
    ),
}


def reference_encoder(
    name: str, runtime: Callable[[Any], Any] = lambda model: model
) -> Callable[[list[Any]], np.ndarray]:
    """From a batch of texts or of image files to vectors, as the model's card does it.

    `runtime` gives what runs the network.
    """
    wanted = ["*.json", "model.safetensors"]
    local = Path(name).is_dir()
    folder = Path(name if local else huggingface_hub.snapshot_download(name, allow_patterns=wanted))
    model = transformers.AutoModel.from_pretrained(folder).eval()
    is_resnet, model = model.config.model_type == "resnet", runtime(model)

    def optional(file: str) -> str:
        return (folder / file).read_text() if (folder / file).exists() else "{}"

    if (folder / "preprocessor_config.json").exists():
        processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")

        @torch.inference_mode()
        def embed_images(paths: list[Path]) -> np.ndarray:
            output = model(**processor([Image.open(path) for path in paths], return_tensors="pt"))
            if is_resnet:
                return output.pooler_output.flatten(1).numpy()
            return output.last_hidden_state[:, 0].numpy()

        return embed_images

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    limit = json.loads(optional("sentence_bert_config.json"))["max_seq_length"]

    @torch.inference_mode()
    def embed_texts(texts: list[str]) -> np.ndarray:
        options = {"padding": True, "truncation": True, "max_length": limit, "return_tensors": "pt"}
        tokens = tokenizer([text.strip() for text in texts], **options)
        mask = tokens["attention_mask"]
        states = model(input_ids=tokens["input_ids"], attention_mask=mask).last_hidden_state
        mean = (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        unit = "Normalize" in optional("modules.json")
        return (torch.nn.functional.normalize(mean) if unit else mean).numpy()

    return embed_texts


def _write_tiny(folder: Path, sizes: dict[str, Any], processor: dict[str, Any] | None) -> None:
    config = transformers.AutoConfig.for_model(folder.name.partition(".")[0], **sizes)
    model = transformers.AutoModel.from_config(config)
    # Fresh biases, gains and statistics are 0 or 1, which would hide a mistake in their use.
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5) if "running_var" in name else tensor.normal_(0, 0.5)
    model.save_pretrained(folder)
    if processor:
        (folder / "preprocessor_config.json").write_text(json.dumps(processor | _STATISTICS))
        return
    letters = list("abcdefghijklmnopqrstuvwxyz")
    words = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *letters, *(f"##{x}" for x in letters)]
    transformers.BertTokenizer({word: i for i, word in enumerate(words)}).save_pretrained(folder)
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 140}')


def write_images(folder: Path) -> list[Path]:
    """A wide one that shrinks and a tall one that grows."""
    folder.mkdir()
    for name, (height, width) in {"tall": (75, 50), "wide": (301, 412)}.items():
        y, x, channel = np.mgrid[:height, :width, :3]
        waves = np.sin(x * y / 3000 + channel) + np.cos(x / 17 - y * channel / 29)
        Image.fromarray((np.rint(waves) * 60 + 128).astype(np.uint8)).save(folder / f"{name}.png")
    return sorted(folder.iterdir())


def main() -> None:
    """Rewrites the zip."""
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        images = write_images(root / "images")
        for name, settings in TINY.items():
            _write_tiny(root / name, *settings)
        vectors = {}
        for name in (*TINY, *PUBLISHED):
            embed = reference_encoder(str(root / name) if name in TINY else name)
            vectors[name] = embed(images if embed.__name__ == "embed_images" else TEXTS).tolist()
        versions = {"torch": torch.__version__, "transformers": transformers.__version__}
        record = {"versions": versions, "texts": TEXTS, "vectors": vectors}
        (root / "reference.json").write_text(json.dumps(record))
        shutil.make_archive(str(ZIP), "zip", root)


if __name__ == "__main__":
    main()
