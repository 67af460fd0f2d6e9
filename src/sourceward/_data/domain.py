"""A source or a target: a profile, and a bounded sample of its rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sourceward._data.schema import Name
from sourceward._data.synthetic import synthetic_rows
from sourceward._data.table import Table
from sourceward._data.table_profile import TableProfile, profile_table


@dataclass(frozen=True)
class Domain:
    """`spellings` are the cells of a file that were read as a known level spelled otherwise.

    `carried` holds a value for each sampled row: the source's outcome, or the target's time.
    `memory` holds what was learned from these rows alone, which many sites would ask for again.
    """

    profile: TableProfile
    sample: Table | None
    spellings: Mapping[Name, dict[str, str]] = field(default_factory=dict)
    carried: Any = None
    sites: Mapping[str, "Domain"] = field(default_factory=dict)
    memory: dict[Any, Any] = field(default_factory=dict, init=False, compare=False)

    def part(self, rows: Any) -> "Domain":
        """As far as these rows of the sample show it."""
        assert self.sample is not None
        sample = self.sample.take(rows)
        profile = profile_table(sample.by_column(), self.profile.schema)
        return Domain(profile, sample, self.spellings, self.carried[rows])


def rows_of(domain: Domain, most: int) -> Table:
    """Up to `most` evenly spaced rows of the sample, or made-up ones if there is only a profile."""
    profile, sample = domain.profile, domain.sample
    if sample is None or not sample.n_rows:
        return synthetic_rows(profile.schema, profile.by_name, most)
    if sample.n_rows <= most:
        return sample
    return sample.take(np.linspace(0, sample.n_rows - 1, most).astype(np.intp))
