"""What a line does to speech on its way."""

import io
from functools import lru_cache

import numpy as np
import soundfile
import soxr
import torch
from torch import Tensor

NO_CODEC = 64.0
"""The bit rate, in kbit/s, at which speech is left as it is."""
LOWEST_BIT_RATE = 6.0
_BIT_RATES = (LOWEST_BIT_RATE, 8, 10, 12, 16, 24, 32, 48, NO_CODEC)
_OPUS_RATES = (8000, 12000, 16000, 24000, 48000)


def bit_rate(kilobits: float) -> float:
    """The next usual bit rate up. With so few, a search codes each seed only a few times."""
    return next((usual for usual in _BIT_RATES if usual > kilobits - 0.01), NO_CODEC)


@lru_cache(256)
def _through_opus(samples: bytes, rate: int, kilobits: float) -> np.ndarray:
    wave = np.frombuffer(samples, np.float32).copy()
    coded_rate = next((allowed for allowed in _OPUS_RATES if allowed >= rate), _OPUS_RATES[-1])
    level = 1 - (kilobits - LOWEST_BIT_RATE) / 250  # libsndfile's levels run evenly from 256 to 6 kbit/s
    file = io.BytesIO()
    resampled = soxr.resample(wave, rate, coded_rate)
    soundfile.write(file, resampled, coded_rate, "OPUS", format="OGG", compression_level=level)
    decoded, _ = soundfile.read(io.BytesIO(file.getvalue()), dtype="float32")
    heard = soxr.resample(decoded, coded_rate, rate)[: len(wave)]
    return np.pad(heard, (0, len(wave) - len(heard)))


def codec(x: Tensor, kilobits: Tensor, draws: Tensor, *, rate: int) -> Tensor:
    waves = [
        _through_opus(wave.tobytes(), rate, amount) if amount < NO_CODEC else wave
        for wave, amount in zip(x.detach().cpu().float().numpy(), map(bit_rate, kilobits.flatten().tolist()))
    ]
    return torch.from_numpy(np.stack(waves)).to(x)
