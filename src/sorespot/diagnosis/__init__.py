"""Why a model fails: a backdoor, bad labels or bad training."""
