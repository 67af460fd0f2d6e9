"""The profile that users hold."""

from sourceward import _saved
from sourceward._atomic import FilePath
from sourceward._errors import InputTypeError
from sourceward._profiles.table_profile import TableProfile, merge_tables
from sourceward._tables.schema import Name


class Profile:
    """A summary of each column of a table, which stands in for a source or a target.

    Made by `profile` and `load`, not directly. It holds column values and level names, but no
    whole rows.
    """

    def __init__(self, content: TableProfile) -> None:
        self._content = content

    @property
    def n_rows(self) -> int:
        """How many rows were summarised."""
        return self._content.n_rows

    @property
    def columns(self) -> list[Name]:
        """The names of their columns."""
        return self._content.schema.names

    def merge(self, *others: "Profile") -> "Profile":
        """The profile of all the rows of this profile and `others`, in any order."""
        if not all(isinstance(other, Profile) for other in others):
            raise InputTypeError("merge takes profiles; make them with sourceward.profile.")
        return Profile(merge_tables([profile._content for profile in (self, *others)]))

    def save(self, path: FilePath) -> None:
        """Write versioned JSON, which `sourceward.load` reads."""
        _saved.save(path, "profile", self._content)

    def __repr__(self) -> str:
        return f"Profile({self.n_rows:,} rows, {len(self.columns):,} columns)"
