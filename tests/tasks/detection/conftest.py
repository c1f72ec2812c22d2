import pytest
from blocks import Blocks, export, written


@pytest.fixture(scope="package")
def blocks(tmp_path_factory):
    drawn = Blocks.drawn(tmp_path_factory.mktemp("blocks"))
    drawn.labels = written(drawn.folder / "labels.json", drawn.coco())
    drawn.model = export(tmp_path_factory.mktemp("model") / "blocks.onnx")
    return drawn
