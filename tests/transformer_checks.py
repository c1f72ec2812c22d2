import numpy as np
import torch
from helpers import subject_for

import sorespot


def check_transformer(net, head):
    """`net` takes colour images of 32 pixels. Its embedding must be what `head` is given, and the commands must run."""
    for weight in net.parameters():
        if weight.ndim > 1:
            torch.nn.init.normal_(weight, std=0.2)
    images = np.random.default_rng(0).integers(0, 256, (16, 4, 4, 3), np.uint8).repeat(8, 1).repeat(8, 2)
    x, given = torch.tensor(images).permute(0, 3, 1, 2) / 255, []
    with head.register_forward_pre_hook(lambda _, inputs: given.append(inputs[0])), torch.no_grad():
        output = net.eval()(x)
    logits, (ours, embedding) = getattr(output, "logits", output), subject_for(net, 32, 3).embed(x)
    assert torch.allclose(ours, logits, atol=1e-4) and torch.allclose(embedding, given[0], atol=1e-4)

    data = images, logits.argmax(1).numpy()
    checked = sorespot.check(net, data)
    assert checked.accuracy == 1 and not checked.summary["lacks"]
    assert len(sorespot.select(net, images, reference=data, budget=3).ids) == 3
    assert sorespot.neurons(net, data, limit=1, kind="excitable").rows
    tests = sorespot.generate(net, data, eps=0.5, limit=2, steps=10)
    output = net(torch.tensor(np.asarray(tests.x)).permute(0, 3, 1, 2) / 255)
    assert len(tests.y) and (getattr(output, "logits", output).argmax(1).numpy() != tests.y).all()
