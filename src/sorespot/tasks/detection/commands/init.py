"""`init`: a detector's card, corrected by trial on labelled photos."""

import os
from pathlib import Path
from typing import Any

from sorespot.core import notices
from sorespot.core.errors import InputError
from sorespot.core.runs.folder import write_file
from sorespot.core.runs.options import Common
from sorespot.core.runs.report import Report, command_line
from sorespot.features.init import Initialisation, check_card_path, sealed
from sorespot.tasks.detection.commands.check import Trial
from sorespot.tasks.detection.session import detector_session


def init(spec: Any, common: Common, data: Any = None) -> Initialisation:
    out = common.pop("out", None)
    if not isinstance(spec, str | os.PathLike):
        raise InputError("init needs a spec that a card can name, such as model.onnx, and not a module in memory.")
    if path := None if out is None else Path(out).expanduser():
        check_card_path(path, common.get("overwrite", False))
    with detector_session("init", spec, common) as session:
        trial = None if data is None else Trial.of(session.detector, session.photos(data, "data"), session.seed)
        notes, verdict, map50 = [], f"Wrote {path}." if path else "Made a card.", trial and trial.map50
        if trial:
            for _, message in trial.problems_left():
                raise InputError(f"{session.detector.name}: {message} No card was written.")
            session.detector = trial.seen.detector
            notes = [
                f"Corrected by trial on the data: {r.setting}." if r.is_clear else f"Left as it was, though {r.message}"
                for r in trial.rivals
            ]
            verdict += "" if map50 is None else f" mAP50 on a sample of the data is {map50:.1%}."
        else:
            notices.skip("the card", "no data was given, so it was not tried")
        card = session.detector.card
        content = card.text(path and path.parent)
        if path:
            write_file(path, sealed(content))
            step = ["evaluate", str(path), "LABELLED_DATA" if map50 is None else str(data)]
            notes.append(f"Next: sorespot {command_line(step)}")
        summary = {"card": path, "map50": map50}
        return session.finish(
            Initialisation,
            Report(verdict, notes=notes),
            summary,
            {},
            lambda: [("model.toml", card.text(None))],
            card=content.decode(),
        )
