"""The model card: where a model is, and what it expects as input."""

import ast
import tomllib
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from sorespot.core.errors import InputError, suggestion
from sorespot.core.task import DEFAULT_TASK, task_named

MAX_INPUT_SIDE = 8192
MAX_INPUT_SECONDS = 600
M = TypeVar("M", bound=BaseModel)


def _listed(value: Any) -> Any:
    """A list from what people type: a list, one number, or text with commas."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    if hasattr(value, "tolist"):
        value = value.tolist()
    return [value] if isinstance(value, int | float) else value


def _pair(value: Any) -> Any:
    sides = _listed(value.lower().replace("x", ",") if isinstance(value, str) else value)
    return sides * 2 if isinstance(sides, list | tuple) and len(sides) == 1 else sides


def _names(value: Any) -> Any:
    names = _listed(value)
    return [str(name) for name in names] if isinstance(names, list | tuple | range) else names


Lower = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
_Task = BeforeValidator(lambda value: task_named(value).name)
_Side = Annotated[int, Field(gt=0, le=MAX_INPUT_SIDE)]
Span = tuple[float, float]
Size = Annotated[tuple[_Side, _Side], BeforeValidator(_pair)]
Listed = BeforeValidator(_listed)
ClassNames = Annotated[tuple[str, ...] | None, BeforeValidator(_names)]
Kept = Annotated[Annotated[tuple[str, ...], Field(min_length=1)] | None, BeforeValidator(_names)]


class CardTable(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        table = {key.lower().replace("-", "_"): value for key, value in given.items()}
        if len(table) < len(given):
            raise ValueError("a key appears twice, in two spellings. Keep one.")
        for key in table.keys() - cls.model_fields.keys():
            raise ValueError(cls.about_unknown(key))
        return table

    @classmethod
    def about_unknown(cls, key: str) -> str:
        if key in Card.model_fields:
            return f'"{key}" belongs at the top of the card, above any [table].'
        if cls is Card and key in ImageCard.model_fields | AudioCard.model_fields:
            return f'"{key}" belongs under [image] or [audio].'
        if cls in (Card, AudioCard) and key in FeaturesCard.model_fields:
            return f'"{key}" belongs under [features].'
        return f'"{key}" is not a key. {suggestion(key, cls.model_fields)}'


class ImageCard(CardTable):
    channels: Annotated[Literal[1, 3], BeforeValidator(lambda v: int(v) if v in ("1", "3") else v)] = 3
    size: Size
    resize: _Side | tuple[_Side, _Side] | None = None
    crop_rounding: Annotated[Literal["even", "down"], Lower] = "even"
    interpolation: Annotated[Literal["nearest", "bilinear", "bicubic", "lanczos"], Lower] = "bilinear"
    invert: bool = False
    scale: PositiveFloat = 1.0
    mean: Annotated[tuple[float, ...], Listed] = (0.0,)
    std: Annotated[tuple[PositiveFloat, ...], Listed] = (1.0,)
    channel_order: Annotated[Literal["rgb", "bgr"], Lower] = "rgb"
    layout: Annotated[Literal["channels_first", "channels_last"], Lower] = "channels_first"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not {len(self.mean), len(self.std)} <= {1, self.channels}:
            raise ValueError(f"mean and std need one value, or one for each of the {self.channels} channels.")
        if self.scale == 1 and max(map(abs, self.mean)) > 2:
            raise ValueError("mean is on a scale of 0..255, but inputs are in 0..1. Add scale = 255.")
        if self.resize is not None and any(a < b for a, b in zip(_pair(self.resize), self.size)):
            raise ValueError("resize must be at least size, which is cropped from its centre.")
        return self


class AudioCard(CardTable):
    sample_rate: Annotated[PositiveInt, Field(le=768_000)]
    seconds: Annotated[PositiveFloat, Field(le=MAX_INPUT_SECONDS)]
    crop: Annotated[Literal["start", "center", "loudest"], Lower] = "start"
    normalize: bool = False


def _logarithm(value: Any) -> Any:
    text = str(value).strip().lower()
    return {"true": True, "ln": True, "log": True, "false": False, "none": False}.get(text, text)


_Dashed = BeforeValidator(lambda value: str(value).strip().lower().replace("_", "-").replace("hanning", "hann"))
_Count = Annotated[int, Field(ge=0, le=2**16)]
_WESPEAKER = {
    "scale": 32768,
    "preemphasis": 0.97,
    "window": "hamming",
    "edges": "none",
    "mel_scale": "htk",
    "low_hz": 20,
    "floor": 2**-23,
    "remove_mean": True,
    "padding": "repeat",
}


class FeaturesCard(CardTable):
    """In the order in which they are applied. The defaults are those of "mel", and are part of every fingerprint."""

    kind: Annotated[Literal["mel", "kaldi-fbank"], _Dashed] = "mel"
    scale: PositiveFloat = 1.0
    preemphasis: Annotated[float, Field(ge=0, le=1)] = 0.0
    window_ms: Annotated[PositiveFloat, Field(le=2000)] = 25.0
    hop_ms: PositiveFloat = 10.0
    window: Annotated[Literal["hann", "hamming", "povey", "blackman", "rectangular"], _Dashed] = "hann"
    edges: Annotated[Literal["zeros", "reflect", "none", "kaldi"], Lower] = "zeros"
    fft: _Count = 0
    power: Literal[1, 2] = 2
    bands: Annotated[PositiveInt, Field(le=1024)] = 80
    low_hz: Annotated[float, Field(ge=0)] = 0.0
    high_hz: float = 0.0
    mel_scale: Annotated[Literal["slaney", "htk", "speechbrain"], Lower] = "slaney"
    equal_area: bool = True
    log: Annotated[Literal[True, False, "log10", "db"], BeforeValidator(_logarithm)] = True
    offset: Annotated[float, Field(ge=0)] = 0.0
    floor: Annotated[float, Field(ge=1e-37)] = 1e-10
    top_db: Annotated[float, Field(ge=0)] = 0.0
    remove_mean: bool = False
    unit_variance: bool = False
    padding: Annotated[Literal["silence", "repeat", "zeros"], Lower] = "silence"
    frames: _Count = 0
    mean: float = 0.0
    std: PositiveFloat = 1.0
    stack: Annotated[PositiveInt, Field(le=16)] = 1
    layout: Annotated[Literal["time-first", "bands-first"], _Dashed] = "time-first"
    channel: Annotated[Literal["none", "first", "last"], Lower] = "none"

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_kind(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        table = {key.lower().replace("-", "_"): value for key, value in given.items()}
        implied = dict(_WESPEAKER) if str(table.get("kind")).strip().lower().startswith("kaldi") else {}
        if str((implied | table).get("mel_scale")).strip().lower() in ("htk", "speechbrain"):
            implied["equal_area"] = False
        return {key: value for key, value in implied.items() if key not in table} | given

    def usual(self) -> dict[str, Any]:
        """What its kind and its mel scale leave each key at."""
        keys = FeaturesCard(kind=self.kind, mel_scale=self.mel_scale).model_dump()
        return keys | {"kind": "mel", "mel_scale": FeaturesCard(kind=self.kind).mel_scale}

    def tidied(self) -> "FeaturesCard":
        """The same, stating no more than it must."""
        usual = self.usual()
        return FeaturesCard(**{key: value for key, value in self.model_dump().items() if value != usual[key]})

    def samples(self, rate: int) -> tuple[int, int, int]:
        """In a window, in a hop, and in the Fourier transform. Kaldi rounds the first two down, and the last up."""
        is_kaldi = self.kind == "kaldi-fbank"
        window, hop = (int(ms * rate / 1000 + (1e-6 if is_kaldi else 0.5)) for ms in (self.window_ms, self.hop_ms))
        return window, hop, self.fft or (1 << (window - 1).bit_length() if is_kaldi else window)

    def top_hz(self, rate: int) -> float:
        return self.high_hz if self.high_hz > 0 else rate / 2 + self.high_hz

    def check_against(self, audio: AudioCard) -> None:
        rate = audio.sample_rate
        window, hop, fft = self.samples(audio.sample_rate)
        if window < 2 or hop < 1 or fft / hop > 256:
            raise ValueError("features: window_ms or hop_ms is too short. They are in milliseconds, such as 25 and 10.")
        if fft < window:
            raise ValueError(f"features: fft must be at least the window's {window} samples.")
        if fft + (self.stack - 1) * hop > audio.seconds * rate:
            raise ValueError("features: one window is longer than the clip's seconds. window_ms is in milliseconds.")
        if not self.low_hz < self.top_hz(rate) <= rate / 2:
            raise ValueError(f"features: low_hz must be below high_hz, and that at most {rate / 2:g}, half the rate.")
        if 0 < self.frames < self.stack:
            raise ValueError("features: frames must be at least stack.")


class Card(CardTable):
    model: str | None = None
    weights: str | None = None
    arguments: dict[str, Any] = {}
    task: Annotated[str, _Task] = DEFAULT_TASK
    threshold: float | tuple[float, ...] | dict[str, float] | None = None
    classes: ClassNames = None
    keep: Kept = None
    names: dict[str, str] = {}
    output: Annotated[Literal["auto", "logits", "probabilities"], Lower] = "auto"
    layer: str | None = None
    trained_on: str | None = None
    image: ImageCard | None = None
    audio: AudioCard | None = None
    features: FeaturesCard | None = None
    mutations: dict[str, Span | Literal[False]] = {}
    natural: dict[str, Span | Literal[False]] = {}

    @field_validator("classes")
    @classmethod
    def _distinct(cls, classes: tuple[str, ...] | None) -> tuple[str, ...] | None:
        for name, count in Counter(classes or ()).items():
            if count > 1 or not name.strip() or name in ("_other", "_unsure"):
                raise ValueError(f'"{name}" is repeated, empty or reserved. Give each class its own name.')
        return classes

    @model_validator(mode="after")
    def _suits_task(self) -> Self:
        task_named(self.task).check_keys(self)
        return self

    @property
    def inputs(self) -> ImageCard | AudioCard:
        table = self.image or self.audio
        assert table
        return table

    @property
    def one_threshold(self) -> float | None:
        assert not isinstance(self.threshold, tuple | dict)
        return self.threshold

    @model_validator(mode="after")
    def _one_medium(self) -> Self:
        if self.features and not self.audio:
            raise ValueError("[features] are computed from a waveform. Add [audio], with sample_rate and seconds.")
        if self.features and self.audio:
            self.features.check_against(self.audio)
        if (self.image is None) == (self.audio is None):
            raise ValueError(
                "say what the model takes, with either [image] (--channels, --size) "
                "or [audio] (--sample-rate, --seconds)."
            )
        return self


def read_keys(path: Path) -> dict[str, Any]:
    """A card file's keys, not yet checked: the model's own file may supply the rest."""
    try:
        keys = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give the path of a model card.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text, which TOML requires. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f'{path}: not valid TOML: {error}. Put text in straight quotes, as in model = "nets/net.py:Net", '
            "use ordinary spaces, and write paths with forward slashes."
        ) from error
    return {key.lower(): value for key, value in keys.items()}


def merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win, key by key, also inside tables."""
    keys: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            if isinstance(value, dict) and isinstance(keys.get(key), dict):
                value = keys[key] | value
            keys[key] = value
    return keys


def argument_words(arguments: Any) -> list[str]:
    """A factory's arguments, as they are typed."""
    if isinstance(arguments, Mapping):
        return [f"{key}={value!r}" for key, value in arguments.items()]
    return [arguments] if isinstance(arguments, str) else list(arguments)


def _argument(word: str) -> tuple[str, Any]:
    key, equals, text = (part.strip() for part in word.partition("="))
    if not equals or not key.isidentifier() or text == "None":
        raise InputError(f'--arguments is "{word}". Write each like num_classes=7; a card cannot hold None.')
    try:
        return key, ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError):
        return key, text


def keys_from_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Flat options, such as `size`, arranged as a card's tables."""
    given = {key: value for key, value in flags.items() if value is not None}
    keys = {key: value for key, value in given.items() if key in (*Card.model_fields, "ignore")}
    if "arguments" in keys:
        typed = keys["arguments"]
        keys["arguments"] = dict(typed if isinstance(typed, Mapping) else map(_argument, argument_words(typed)))
    for name, table in (("image", ImageCard), ("audio", AudioCard)):
        if inside := {key: value for key, value in given.items() if key in table.model_fields}:
            keys[name] = inside
    return keys


def validated(keys: Mapping[str, Any], where: str) -> Card:
    return validated_as(Card, keys, where)


def validated_as(kind: type[M], keys: Mapping[str, Any], where: str) -> M:
    try:
        return kind.model_validate(dict(keys))
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(part for part in problem["loc"][:2] if isinstance(part, str))
        cause = problem["msg"].removeprefix("Value error, ")
        if key.startswith(("mutations.", "natural.")):
            cause = "give a range as [low, high], or false to switch it off."
        elif key.startswith("names."):
            cause = 'give each class one name, as in n02088364 = "beagle". Other keys belong above [names].'
        elif problem["type"] == "missing":
            cause = "it is missing or incomplete. Add it to the card, or give it as a flag."
        elif problem["type"] != "value_error":
            cause += f", but it is {problem['input']!r}."
        raise InputError(f"{where}: {key + ': ' if key else ''}{cause}") from None


def check_spelling(keys: Mapping[str, Any], where: str) -> None:
    """Check the top-level keys alone, before the model's file can supply its input's shape."""
    top = {key: value for key, value in keys.items() if key not in ("audio", "features")}
    validated(top | {"image": {"size": 1}}, where)
