"""Whether a share has changed by more than chance would change it."""

from typing import Any, NamedTuple

from scipy.special import betainc


class Chance(NamedTuple):
    """For shares of `rows_then` fitted rows and `rows_now` new ones. They may be arrays."""

    rows_then: float
    rows_now: float
    risk: float

    def rose(self, then: Any, now: Any) -> Any:
        """A binomial test that the new rows hold more than their part of all the cases."""
        part = self.rows_now / (self.rows_then + self.rows_now)
        cases = now * self.rows_now
        return (cases > 0) & (
            betainc(cases + (cases <= 0), then * self.rows_then + 1, part) < self.risk
        )

    def fell(self, then: Any, now: Any) -> Any:
        return Chance(self.rows_now, self.rows_then, self.risk).rose(now, then)

    def among(self, then: float, now: float) -> "Chance":
        """For the given shares of the rows."""
        return Chance(self.rows_then * then, self.rows_now * now, self.risk)
