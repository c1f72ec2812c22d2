"""Audio: (batch, samples) in -1..1, on the grid of a 16-bit WAV."""

import base64
import io
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import soundfile
import soxr
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from torch import Tensor

from sorespot.core.card import AudioCard, Card
from sorespot.core.concepts.tones import STEADY_TONE
from sorespot.core.errors import InputError, UnreadableError, first_line
from sorespot.core.medium import NO_SIGNAL, Fitted, Medium, Preview, Property, clip_lengths, picture_uri
from sorespot.core.medium.changes import configured
from sorespot.core.medium.conditions import Condition
from sorespot.core.search.trigger_search import Rounds, TriggerSearch
from sorespot.core.task import task_named
from sorespot.media.audio.backdoors import sound_backdoors
from sorespot.media.audio.changes import changes_at
from sorespot.media.audio.copies import SoundCopies
from sorespot.media.audio.properties import of_clips, steady_sounds
from sorespot.media.audio.spectrograms import spectrogram

_AUDIBLE_PEAK = 0.7
_SHORTEST_FLAC = 2 * 4096  # samples. Browsers fail on the first play of a FLAC file with a single frame
MAX_CLIP_SECONDS = 2 * 3600
UNKNOWN_FRAMES = 2**63 - 1
"""The length that libsndfile gives a file whose header has none."""
_FLAT = 4e-4
"""A clip whose samples all lie within this span, 13 steps of 16 bits, holds dither at most."""
_QUIET = 3e-3  # a crop whose spread is under -50 dB
_MUCH_LOUDER = 10  # gives way to a part that is so many times louder
_SILENT_CLASS = re.compile(r"(?i)silen|background|noise|quiet|no.?(speech|sound|voice)|non.?speech|none|nothing")
_PLAIN_FRAME = 256
_LONGEST_VOICE = 10.0
"""In seconds. More speech adds little but cost."""


def _seconds(durations: Sequence[float], embeds: bool) -> float:
    """Few clips are cut for a classifier, and few are padded for a model that `embeds`, as padding blurs a voice."""
    if len(durations) > 1 and min(durations) == max(durations) <= _LONGEST_VOICE:
        return round(durations[0], 6)
    if embeds:
        return float(np.clip(np.floor(np.quantile(durations, 0.1) * 10) / 10, 0.1, _LONGEST_VOICE))
    return float(np.ceil(np.quantile(durations, 0.9) * 2) / 2)


def _mixed(channels: np.ndarray) -> np.ndarray:
    """Of (samples, channels). Where they would cancel, as with one inverted, the loudest stands for all."""
    if channels.shape[1] == 1:
        return channels[:, 0]
    energies = np.einsum("sc,sc->c", channels, channels)
    mean = channels.mean(1)
    cancels = channels.shape[1] ** 2 * (mean @ mean) < energies.sum() / 2
    return np.asarray(channels[:, energies.argmax()] if cancels else mean)


class _Stream(soundfile.SoundFile):
    """soundfile seeks after each read. That upsets an MP3's decoder, and fails at the end of a FLAC of no length."""

    def seekable(self) -> bool:
        return False

    def mono(self, seconds: float) -> np.ndarray:
        """Up to `seconds` of what the file really holds, which may be less than its header says."""
        blocks = [np.zeros(0, np.float32)]
        left = min(int(seconds * self.samplerate), self.frames)
        while left and len(block := self.read(min(left, 2**18), "float32", always_2d=True)):
            blocks.append(_mixed(block))
            left -= len(block)
        return np.concatenate(blocks)


def _sound_uri(samples: np.ndarray, rate: int) -> str:
    kind = "flac" if len(samples) >= _SHORTEST_FLAC else "wav"
    buffer = io.BytesIO()
    soundfile.write(buffer, samples, rate, "PCM_16", format=kind)
    return f"data:audio/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


class Audio(Medium):
    name = "audio"
    suffixes = frozenset({".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff", ".m4a"})
    test_suffix = ".wav"
    has_snr = True
    levels = 32768
    low = -1.0
    high = 32767 / 32768
    shape_keys = frozenset({"sample_rate", "seconds"})
    blind_spots = (
        "sounds other than tones, chirps, clicks, noise and echoes",
        "triggers for one speaker, or many targets",
    )
    spec: AudioCard
    encoders: ClassVar = {"hf:microsoft/wavlm-base-plus-sv": "0.4 GB; its page links to its licence"}
    neurons_miss_triggers = True
    page_values = 4_000_000

    def __init__(self, spec: AudioCard, card: Card) -> None:
        self.spec = spec
        self._features = card.features
        self.shape = (max(1, round(spec.sample_rate * spec.seconds)),)
        self.changes = configured(changes_at(spec.sample_rate), card)
        self.copies = SoundCopies(spec.sample_rate)
        # Silence is a fair input to a model that can answer so.
        hears_silence = any(map(_SILENT_CLASS.search, card.classes or ()))
        self._shortest = 0 if hears_silence else min(task_named(card.task).shortest_sound, spec.seconds / 4)

    @classmethod
    def as_file(cls, value: Any) -> bytes | None:
        if not isinstance(value, Mapping) or value.get("array") is None:
            return None
        soundfile.write(buffer := io.BytesIO(), value["array"], value["sampling_rate"], "FLOAT", format="WAV")
        return buffer.getvalue()

    @classmethod
    def recognised(cls, examples: Sequence[Any]) -> list[Any]:
        found = [one for one in examples if isinstance(one, np.ndarray)]
        for file in (one for one in examples if isinstance(one, Path) and one.suffix.lower() in cls.suffixes):
            with suppress(OSError, soundfile.SoundFileError):  # reading proper will name it
                found.append(soundfile.info(file))
        return found

    @classmethod
    def suggested_keys(
        cls, found: Sequence[Any], stated: Mapping[str, Any], mixed: bool, embeds: bool
    ) -> dict[str, Any]:
        if isinstance(found[0], np.ndarray):
            rate = stated.get("sample_rate")
            return {"audio": {"seconds": found[0].shape[-1] / int(rate)} if rate else {}}
        keys = {"sample_rate": Counter(clip.samplerate for clip in found).most_common(1)[0][0]}
        if mixed and (durations := [clip.duration for clip in found if clip.frames != UNKNOWN_FRAMES]):
            keys["seconds"] = _seconds(durations, embeds)
        return {"audio": keys} if mixed or stated else {}

    def conditions(self) -> list[Condition]:
        top = self.spec.sample_rate / 2
        limits = tuple(round(top * share) for share in (0.85, 0.7, 0.5, 0.35, 0.25))
        return [
            Condition("noise", "noise", "SNR, in dB", (30, 20, 10, 5, 0)),
            Condition("reverberation", "reverb", "RT60, in seconds", (0.1, 0.2, 0.4, 0.8, 1.2)),
            Condition("band limit", "band", "upper edge, in Hz", limits, -1 / top, 1),
            Condition("codec", "codec", "Opus, in kbit/s", (32, 16, 12, 8, 6)),
        ]

    def backdoors(self, search: TriggerSearch, hints: Sequence[Tensor], effort: float) -> Rounds | None:
        return sound_backdoors(search, effort)

    def plain_view(self, x: Tensor) -> Tensor:
        """The mean and spread of a log spectrum, over the frames that are not padding."""
        frames = F.pad(x, (0, max(0, _PLAIN_FRAME - x.shape[1]))).unfold(1, _PLAIN_FRAME, _PLAIN_FRAME // 2)
        level = (torch.fft.rfft(frames * torch.hann_window(_PLAIN_FRAME, device=x.device)).abs().square() + 1e-7).log()
        weight = F.normalize((frames != 0).any(2, keepdim=True).float(), p=1, dim=1)
        mean = (level * weight).sum(1)
        return torch.cat([mean, ((level - mean[:, None]).square() * weight).sum(1).sqrt()], 1)

    def side_by_side(self, first: Tensor, second: Tensor) -> Tensor:
        """In turn, with a pause between."""
        one, other = (clip[: int(clip_lengths(clip[None]))] for clip in (first, second))
        return torch.cat([one, first.new_zeros(len(first) // 4), other])

    def decode(self, file: Path | bytes, fitted: bool = False) -> Fitted:
        wave = self._wave(file, self.spec.seconds if self.spec.crop == "start" else MAX_CLIP_SECONDS)
        if self.spec.crop == "start" and len(wave) > self.shape[0] and self._is_quiet(wave[: self.shape[0]]):
            wave = self._wave(file, MAX_CLIP_SECONDS)
        return Fitted(self._fit(wave)[None], np.array([len(wave)]))

    def _wave(self, file: Path | bytes, seconds: float) -> np.ndarray:
        try:
            with io.BytesIO(file) if isinstance(file, bytes) else file.open("rb") as stream, _Stream(stream) as sound:
                rate = sound.samplerate
                most = MAX_CLIP_SECONDS * sound.samplerate
                if most < sound.frames < UNKNOWN_FRAMES or len(wave := sound.mono(seconds + 1)) > most:
                    raise UnreadableError(f"over the limit of {MAX_CLIP_SECONDS // 3600} hours. Split it.")
        except (OSError, soundfile.SoundFileError) as error:
            cause = getattr(error, "error_string", None) or first_line(error)
            raise UnreadableError(f"cannot be read as audio ({cause}). Save it as WAV or FLAC.") from error
        if not len(wave):
            raise UnreadableError(f"{NO_SIGNAL}: it has no sound.")
        # Lossy codecs and float files overshoot full scale a little; more than that is a wrong scale.
        if np.abs(wave).max() > 2:
            raise UnreadableError(f"its samples reach {np.abs(wave).max():.4g}. Scale them to -1..1.")
        if rate != self.spec.sample_rate:
            wave = soxr.resample(wave, rate, self.spec.sample_rate)
        return wave.clip(-1, 1)

    def from_array(self, rows: np.ndarray, fitted: bool = False) -> Fitted:
        if rows.ndim == 3 and rows.shape[1] <= 2:
            rows = np.stack([_mixed(row.T.astype(np.float32)) for row in rows]).astype(rows.dtype)
        if rows.ndim != 2:
            raise InputError(f"each input has shape {rows.shape[1:]}. Audio must be (N, samples).")
        x = torch.from_numpy(rows.astype(np.float32)) / (32768 if rows.dtype == np.int16 else 1)
        if (peak := float(x.nan_to_num(0, 0, 0).abs().max())) > 1 + 1e-4:
            raise InputError(
                f"values reach {peak:.4g}, but must be in -1..1. Divide 16-bit samples by 32768. "
                "If they are already normalised, undo that and set normalize = true in the card."
            )
        lengths = clip_lengths(x)[:, 0].clamp_min(1).numpy()
        if x.shape[1:] != self.shape:
            x = torch.stack([self._fit(wave[:length].numpy()) for wave, length in zip(x, lengths)])
        return Fitted(x, lengths)

    def _fit(self, wave: np.ndarray) -> Tensor:
        (samples,) = self.shape
        start = 0
        if len(wave) > samples and self.spec.crop == "center":
            start = (len(wave) - samples) // 2
        kept = wave[start : start + samples]
        if len(wave) > samples and (self.spec.crop == "loudest" or self._is_quiet(kept)):
            energy = np.concatenate([[0], np.cumsum(np.square(wave), dtype=np.float64)])
            loudest = wave[int((energy[samples:] - energy[:-samples]).argmax()) :][:samples]
            kept = loudest if self.spec.crop == "loudest" or loudest.std() > _MUCH_LOUDER * kept.std() else kept
        return torch.from_numpy(np.pad(kept, (0, samples - len(kept))))

    def _is_quiet(self, wave: np.ndarray) -> bool:
        return bool(self._shortest and wave.std() < _QUIET)

    def without_signal(self, x: Tensor) -> dict[int, str]:
        faults = {}
        for place, wave in enumerate(x.numpy() if self._shortest else ()):
            sound = wave[(heard := wave != 0).argmax() : len(wave) - heard[::-1].argmax()]
            if np.ptp(sound) <= _FLAT:
                faults[place] = f"{NO_SIGNAL}: it is silent."
            elif (seconds := len(sound) / self.spec.sample_rate) < self._shortest:
                faults[place] = f"{NO_SIGNAL}: its sound lasts {seconds:.3f} s, and it takes {self._shortest:g} s."
        return faults

    def normalise(self, x: Tensor) -> Tensor:
        wave = self._standardised(x) if self.spec.normalize else x
        return spectrogram(self._features, self.spec.sample_rate, wave, clip_lengths(x)) if self._features else wave

    def _standardised(self, x: Tensor) -> Tensor:
        inside = self.support(x)
        count = inside.sum(1, keepdim=True).clamp_min(1)
        centred = (x - x.sum(1, keepdim=True) / count) * inside
        return centred / (centred.square().sum(1, keepdim=True) / count + 1e-7).sqrt()

    def transform(self, x: Tensor, amounts: Mapping[str, Tensor], draws: Tensor) -> Tensor:
        for name, amount in amounts.items():
            change = self.changes[name]
            assert change.apply
            if len(rows := (amount != change.neutral).expand(len(x), 1).nonzero()[:, 0]):
                changed = change.apply(x[rows], amount.expand(len(x), 1)[rows], draws[rows])
                x = x.index_copy(0, rows, changed * self.support(x[rows]))
        return x.clamp(-1, 1)

    def support(self, x: Tensor) -> Tensor:
        return (torch.arange(x.shape[1], device=x.device) < clip_lengths(x)).to(x.dtype)

    def sketch(self, x: Tensor) -> Tensor:
        """The fine detail of the spectrum: a shift in time keeps it, and saying a word again does not."""
        spectrum = torch.fft.rfft(x).abs().sqrt()[:, None]
        return (spectrum - F.avg_pool1d(spectrum, 15, 1, 7, count_include_pad=False))[:, 0, :: 1 + x.shape[1] // 16384]

    def measured(self, x: Tensor, lengths: np.ndarray, sizes: np.ndarray | None) -> dict[Property, Tensor]:
        return of_clips(x, lengths, self.spec.sample_rate)

    def casts(self, x: Tensor) -> dict[Property, Tensor]:
        return steady_sounds(x, self.spec.sample_rate)

    @property
    def artefacts(self) -> Collection[str]:
        return {"a hum", "a hiss", "noisy", STEADY_TONE}

    def export(self, x: Tensor) -> np.ndarray:
        return self.to_grid(x).cpu().numpy()

    def encode(self, x: Tensor, length: int | None = None) -> bytes:
        samples = (self.to_grid(x[:length]) * self.levels).cpu().numpy().astype(np.int16)
        buffer = io.BytesIO()
        soundfile.write(buffer, samples, self.spec.sample_rate, "PCM_16", format="WAV")
        return buffer.getvalue()

    def preview(self, x: Tensor, length: int | None = None) -> Preview:
        clip = x.detach().cpu()[: length or max(1, int(clip_lengths(x[None])))]
        window = torch.hann_window(256)
        spectrum = torch.stft(
            clip, 256, max(1, len(clip) // 128), window=window, pad_mode="constant", return_complex=True
        )
        decibels = 20 * (spectrum.abs() + 1e-7).log10().flip(0)
        shades = ((decibels - decibels.max()) / 70 + 1).clamp(0, 1) * 255
        picture = Image.fromarray(shades.byte().numpy()).resize((128, 128))
        coloured = ImageOps.colorize(picture, "#10102a", "#ffe9a8", mid="#b5367a")
        sound = base64.b64encode(self.encode(clip)).decode()
        return Preview(picture_uri(coloured), f"data:audio/wav;base64,{sound}")

    def thumbnail(self, x: Tensor, length: int | None, side: int) -> Preview:
        clip = x[: length or None].numpy()
        return Preview(self.preview(x, length).picture, _sound_uri(clip.clip(-1, 1), self.spec.sample_rate))

    def made_plain(self, preview: Preview) -> Preview:
        assert preview.sound
        samples, rate = soundfile.read(io.BytesIO(base64.b64decode(preview.sound.partition(",")[2])))
        peak = np.abs(samples).max(initial=0)
        if not 0 < peak < _AUDIBLE_PEAK:
            return preview
        return Preview(preview.picture, _sound_uri(samples * _AUDIBLE_PEAK / peak, rate))

    def highlighted(self, x: Tensor, heat: Tensor, length: int) -> Preview | None:
        """The rest is turned down. Of a layer with two axes, it is not known which is time."""
        if heat.ndim != 1:
            return None
        gain = 10 ** (2 * F.interpolate(heat[None, None], len(x), mode="linear")[0, 0] - 2)
        return self.preview(x * gain, length)

    def difference(self, before: Tensor, after: Tensor) -> Tensor:
        change = after - before
        return 0.3 * change / change.abs().max().clamp_min(1e-9)
