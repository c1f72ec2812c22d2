from pathlib import Path

import numpy as np
from PIL import Image

import sorespot


def test_a_broken_photo_is_not_blamed_on_a_file_of_predictions():
    generator = np.random.default_rng(0)
    lines = ["id,a,b"]
    for name, scores in (("a", "0.9,0.1"), ("b", "0.1,0.9")):
        Path("photos", name).mkdir(parents=True)
        for number in range(20):
            Image.fromarray(generator.integers(0, 255, (16, 16, 3), dtype="uint8")).save(f"photos/{name}/{number}.png")
            lines.append(f"{name}/{number}.png,{scores}")
    Path("photos/a/0.png").write_text("no picture")
    Path("old.csv").write_text("\n".join(lines))
    Path("new.csv").write_text("\n".join(lines))
    untold = sorespot.diff("predictions:old.csv", "predictions:new.csv", "photos").summary["not_checked"]
    assert "a/0.png" in untold["inputs"] and "answers of the old model" not in untold

    Path("old.csv").write_text("\n".join(lines[:-1]))
    untold = sorespot.diff("predictions:old.csv", "predictions:new.csv", "photos").summary["not_checked"]
    assert "1 input (b/19.png)" in untold["answers of the old model"]
