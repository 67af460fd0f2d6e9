"""Read the target of a source."""

from typing import Any

from msgspec.structs import replace

from sourceward._io.request import request_like
from sourceward._problem.candidates import Columns, asked_for
from sourceward._profiles.domain import Domain, read_domain
from sourceward._profiles.table_profile import is_identifier


def with_target(
    source: Domain, data: Any, columns: Columns, sample_seed: int | None = None
) -> list[Domain]:
    """Both domains, under one schema that remembers how the target's file spelled known levels.

    Reading a file forgives another letter case or lost zeros. An adapter fitted on that file must
    forgive them in frames, single rows and exports too.
    """
    schema = source.profile.schema
    asked = asked_for(schema, columns)
    target = read_domain(data, request_like(source.profile, "target", sample_seed=sample_seed))
    schema = target.profile.schema  # The source's, and how the target's percentages were read.
    spellings = {
        name: found
        for name, found in target.spellings.items()
        if name in asked and not is_identifier(name, source.profile, target.profile)
    }
    types = tuple(replace(c, spellings=spellings.get(c.name, {})) for c in schema.columns)
    schema = replace(schema, columns=types) if spellings else schema
    return [Domain(replace(d.profile, schema=schema), d.sample) for d in (source, target)]
