"""Compare new rows with the target that an adapter was fitted on."""

from sourceward._monitoring.result import CheckResult

__all__ = ["CheckResult"]
