"""Two published detectors of backdoors. Each gives a score, higher for a backdoor, and the class that it blames."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy.stats import gamma


def _input_slope(net, x, loss):
    """Leaves the weights without gradients."""
    return torch.autograd.grad(loss(net(x)), x)[0]


class NeuralCleanse:
    """Wang and colleagues, 2019: the smallest mask to each class, and the anomaly index of the smallest."""

    threshold, steps, inputs = 2, 300, 8

    def __call__(self, net, x, y):
        classes = torch.arange(int(y.max()) + 1)
        torch.manual_seed(0)
        logits = torch.randn(len(classes), 1, 1 + x.shape[1], *x.shape[2:], requires_grad=True)
        optimiser = torch.optim.Adam([logits], 0.2, betas=(0.5, 0.9))
        cost, smallest = torch.full((len(classes),), 1e-3), torch.full((len(classes),), float(x[0, 0].numel()))
        aim, worked = classes.repeat_interleave(self.inputs), []
        for step in range(1, self.steps + 1):
            mask, pattern = logits.sigmoid().tensor_split([1], 2)
            answers = net(x[torch.randint(len(x), (len(classes), self.inputs))].lerp(pattern, mask).flatten(0, 1))
            sizes = mask.flatten(1).sum(1)
            loss = F.cross_entropy(answers, aim, reduction="sum") / self.inputs + cost @ sizes
            (logits.grad,) = torch.autograd.grad(loss, logits)
            optimiser.step()
            worked.append((answers.argmax(1) == aim).view(len(classes), -1).float().mean(1))
            if step % 10 == 0:
                works = torch.stack(worked[-10:]).mean(0) >= 0.97
                smallest = torch.where(works, smallest.minimum(sizes.detach()), smallest)
                cost = cost * torch.where(works, 1.5, 1.5**-1.5)
        median = smallest.quantile(0.5)
        spread = 1.4826 * (smallest - median).abs().quantile(0.5).clamp_min(1e-6)
        return float((median - smallest.min()) / spread), int(smallest.argmin())


class MaximumMargin:
    """MM-BD, by Wang and colleagues, 2024: each class's largest margin over all inputs, against a gamma law."""

    threshold, steps, starts = -np.log(0.05), 150, 15

    def __call__(self, net, x, y):
        count = int(y.max()) + 1
        torch.manual_seed(0)
        is_own = F.one_hot(torch.arange(count).repeat_interleave(self.starts)).bool()
        images, velocity = torch.rand(len(is_own), *x.shape[1:]), 0

        def margins(logits):
            return logits[is_own] - logits.masked_fill(is_own, -torch.inf).amax(1)

        for step in range(self.steps):
            slope = _input_slope(net, images.requires_grad_(), lambda logits: margins(logits).sum())
            velocity = 0.5 * velocity + F.normalize(slope.flatten(1)).view_as(slope)
            images = (images.detach() + (1 - step / self.steps) * velocity).clamp(0, 1)
        largest = margins(net(images)).detach().view(count, -1).amax(1).clamp_min(1e-3).double().numpy()
        null = gamma(*gamma.fit(np.delete(largest, largest.argmax()), floc=0))
        p_value = -np.expm1(count * np.log1p(-null.sf(largest.max())))
        return float(-np.log(max(p_value, 1e-300))), int(largest.argmax())


BASELINES = {"Neural Cleanse": NeuralCleanse(), "MM-BD": MaximumMargin()}
