"""Read a source or a target, in any of its forms."""

import dataclasses
from itertools import chain
from typing import Any

from sourceward._data.domain import Domain, summarise
from sourceward._data.request import Request
from sourceward._data.table_profile import (
    TableProfile,
    conform,
)
from sourceward._errors import InputError
from sourceward._io.inputs import Batches, as_file, is_spark
from sourceward._io.profile import Profile
from sourceward._locations import is_path
from sourceward._runtime import saving


def read_domain(data: Any, request: Request) -> Domain:
    if is_path(data) and saving.is_saved(as_file(data).path):
        data = Profile(saving.load(as_file(data).path, {"profile": TableProfile}))
    if isinstance(data, Profile):
        if request.weights is not None:
            raise InputError("A profile's rows cannot be weighted afterwards. Profile them again.")
        if request.by is not None:
            raise InputError("A profile does not tell its sites apart. Give the rows themselves.")
        schema = request.schema_for(data._content.schema, from_file=False, from_profile=True)
        return Domain(conform(data._content, schema, request.where), None)
    if is_spark(data):
        from sourceward._io.spark import read_spark

        return read_spark(data, request)
    batches = Batches(data, request.but(also=request.named_besides))
    tables = iter(batches)
    first = next(tables, None)
    if first is None:
        raise InputError(f"The {request.role} gave no batch. An iterator can be read only once.")
    schema = request.like_with(first.names) or request.schema_for(first.schema(), is_path(data))
    schema = request.with_site(schema, first)
    domain = summarise(
        chain([first], tables), schema.with_percentages(batches.percentages), request
    )
    return dataclasses.replace(domain, spellings=batches.spellings)
