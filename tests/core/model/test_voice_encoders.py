"""What a Hugging Face encoder of speech gives for a clip, against the library's own outputs."""

import pytest
import torch
import transformers

from sorespot.core.model.pretrained import hub_encoder

SMALL = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 16}
WAVES = {"conv_dim": (8, 8), "conv_stride": (5, 8), "conv_kernel": (10, 8), "num_conv_pos_embedding_groups": 2}
XVECTOR = {"tdnn_dim": (8, 8), "tdnn_kernel": (3, 3), "tdnn_dilation": (1, 3), "xvector_output_dim": 12}


def saved(kind, **config):
    network = kind(kind.config_class(initializer_range=0.3, **SMALL, **WAVES, **config)).eval()
    network.save_pretrained("ears")
    transformers.Wav2Vec2FeatureExtractor().save_pretrained("ears")
    return network


def test_a_speaker_model_gives_its_x_vector():
    network = saved(transformers.WavLMForXVector, **XVECTOR)
    x = torch.randn(2, 2000)
    assert torch.allclose(hub_encoder("ears")[0].eval()(x), network(x).embeddings, atol=1e-4)


@pytest.mark.parametrize("family", ["Wav2Vec2", "WavLM"])
def test_any_other_gives_its_early_layers(family):
    network = saved(getattr(transformers, f"{family}Model"))
    x = torch.randn(2, 2000)
    early = network(x, output_hidden_states=True).hidden_states[:2]
    expected = sum(torch.cat([states.mean(1), states.std(1, correction=0)], 1) for states in early) / 2
    assert torch.allclose(hub_encoder("ears")[0].eval()(x), expected, atol=1e-4)
