"""Stand-ins for an encoder that reads texts. Tests download none."""

import json
from pathlib import Path

import torch
import torch.nn.functional as F
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from sorespot.core.encoders import Reader

_WIDTH = 64
_SCALE = 100


class Scripted(Reader):
    """`sees` takes a batch, and gives for each word how strongly each input shows it, in about 0 to 1.

    A text means the words that it has. Any other text points in a direction of its own, which no picture has.
    """

    key = None

    def __init__(self, words, sees, contrast=0.1):
        super().__init__("scripted")
        self.words = list(words)
        self.sees = sees
        self.contrast = contrast
        self.shown = 0

    def _embed(self, medium, x, lengths):
        self.shown += len(x)
        shown = F.pad(self.contrast * self.sees(x), (0, _WIDTH))
        return F.normalize(F.pad(shown, (0, 1), value=1), dim=1)

    def _read(self, texts):
        meant = torch.tensor(
            [[float(f" {word} " in f" {text} ".replace(".", " ")) for word in self.words] for text in texts]
        )
        own = [torch.randn(_WIDTH, generator=torch.Generator().manual_seed(sum(text.encode()))) for text in texts]
        own = torch.stack(own) * ~meant.any(1, keepdim=True)
        return _SCALE * F.normalize(F.pad(torch.cat([meant, own], 1), (0, 1)), dim=1)


def saved_towers(kind, folder, words):
    """An untrained "CLIP" or "Siglip", with a tokenizer that knows these words."""
    vocabulary = ["<pad>", "<unk>", "a", "an", "photo", "of", ".", *words, "</s>"]
    end = len(vocabulary) - 1
    tokenizer = Tokenizer(models.WordLevel({word: at for at, word in enumerate(vocabulary)}, "<unk>"))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", end)])
    small = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    tokens = {"vocab_size": len(vocabulary), "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": end}
    config = getattr(transformers, f"{kind}Config")(
        text_config=small | tokens | {"max_position_embeddings": 12},
        vision_config=small | {"image_size": 16, "patch_size": 8},
    )
    network = getattr(transformers, f"{kind}Model")(config).eval()
    network.logit_scale.data.fill_(3)
    network.save_pretrained(folder)
    fast = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>", unk_token="<unk>")
    fast.save_pretrained(folder)
    settings = {
        "image_processor_type": "ViTImageProcessor",
        "size": 16,
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
    }
    (Path(folder) / "preprocessor_config.json").write_text(json.dumps(settings))
    return network, fast
