"""The profile that users hold."""

from collections.abc import Collection

from sourceward import _format
from sourceward._errors import InputTypeError
from sourceward._locations import FilePath
from sourceward._profiles.identifiers import without_identifiers
from sourceward._profiles.table_profile import TableProfile, merge_tables
from sourceward._tables.schema import Name


class Profile:
    """A summary of each column of a table, which stands in for a source or a target.

    Made by `profile` and `load`, not directly. It holds column values and level names, but no
    whole rows, and it is saved without the values of columns that look like identifiers.
    """

    def __init__(self, content: TableProfile, declared: Collection[Name] = ()) -> None:
        """`declared` columns hold levels by the user's word, however many."""
        self._content, self._declared = content, declared

    @property
    def n_rows(self) -> int:
        """How many rows were summarised."""
        return self._content.n_rows

    @property
    def columns(self) -> list[Name]:
        """The names of their columns."""
        return self._content.schema.names

    def merge(self, *others: "Profile") -> "Profile":
        """Combine profiles of the same columns. Their order does not matter.

        Parameters
        ----------
        *others : Profile

        Returns
        -------
        Profile
            That of all their rows together.
        """
        if not all(isinstance(other, Profile) for other in others):
            raise InputTypeError("merge takes profiles; make them with sourceward.profile.")
        parts = self, *others
        declared = {name for part in parts for name in part._declared}
        return Profile(merge_tables([part._content for part in parts]), declared)

    def save(self, path: FilePath) -> None:
        """Save the profile as JSON, which `load` opens.

        Parameters
        ----------
        path : path or URL
            The file to write. One that is there is replaced once the new one is whole.
        """
        _format.save(path, "profile", without_identifiers(self._content, self._declared))

    def __repr__(self) -> str:
        return f"Profile({self.n_rows:,} rows, {len(self.columns):,} columns)"
