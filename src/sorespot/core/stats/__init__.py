"""Every interval, test and correction. Intervals are at 95% and two-sided, and each takes the rows' `Clusters`."""
