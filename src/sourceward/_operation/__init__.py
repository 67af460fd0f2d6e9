"""Compare new rows with the target that an adapter was fitted on."""

from sourceward._operation.result import CheckResult

__all__ = ["CheckResult"]
