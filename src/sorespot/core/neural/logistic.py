"""A logistic regression on a few signals, which stays near given weights until the evidence moves it."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit


def logistic_near(
    start: np.ndarray, x: np.ndarray, y: np.ndarray, precision: float, offset: np.ndarray | float = 0
) -> np.ndarray:
    """The fitted weights, under a normal prior with this `precision` around `start`."""

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = x @ weights + offset
        away = weights - start
        total = precision / 2 * away @ away - log_expit(np.where(y, logits, -logits)).sum()
        return total, precision * away + (expit(logits) - y) @ x

    return minimize(loss, start, jac=True, method="L-BFGS-B").x if len(y) else start
