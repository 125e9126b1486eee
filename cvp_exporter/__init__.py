"""Traces and calibrated remaining-time gauges for DeepSeek Harness sessions."""

__version__ = "0.2.0"
