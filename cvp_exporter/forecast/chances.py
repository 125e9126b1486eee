"""The chance that a turn ends within some time, from the three quantiles of its remaining time."""

from math import exp, log

from cvp_exporter.forecast.forecast import Triple

_BOUND_LOGIT = log(9)  # of 90%
_MAX_LOGIT = log(199)  # nothing is surer than 99.5%


def chance_within(log_seconds: float, quantiles: Triple) -> float:
    """Each side of the median is half a logistic distribution, through that side's bound."""
    lower, median, upper = quantiles
    spread = median - lower if log_seconds < median else upper - median
    logit = _BOUND_LOGIT * (log_seconds - median) / spread
    return 1 / (1 + exp(-min(max(logit, -_MAX_LOGIT), _MAX_LOGIT)))
