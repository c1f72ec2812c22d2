"""A logistic regression on a few signals, which stays near given weights until the evidence moves it."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit


def logistic_near(
    start: np.ndarray, x: np.ndarray, y: np.ndarray, pull: float, offset: np.ndarray | float = 0
) -> np.ndarray:
    """`pull` is the precision of each weight's prior."""

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = x @ weights + offset
        away = weights - start
        total = pull / 2 * away @ away - log_expit(np.where(y, logits, -logits)).sum()
        return total, pull * away + (expit(logits) - y) @ x

    return minimize(loss, start, jac=True, method="L-BFGS-B").x if len(y) else start
