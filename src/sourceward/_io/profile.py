"""The profile that users hold."""

from collections.abc import Sequence

from sourceward._data.privacy import without_private_values
from sourceward._data.schema import Name
from sourceward._data.table_profile import TableProfile, merge_tables
from sourceward._errors import InputTypeError
from sourceward._locations import FilePath, refuse_overwriting
from sourceward._runtime import saving


class Profile:
    """A summary of each column of a table, which stands in for a source or a target.

    Made by `profile` and `load`, not directly. It holds column values and level names, but no
    whole rows, and it is saved without identifiers and without levels that few rows hold.
    """

    def __init__(self, content: TableProfile, inputs: Sequence[FilePath] = ()) -> None:
        """`inputs` are the files that it was made from."""
        self._content, self._inputs = content, inputs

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
        inputs = [path for part in parts for path in part._inputs]
        return Profile(merge_tables([part._content for part in parts]), inputs)

    def save(self, path: FilePath) -> None:
        """Save the profile as JSON, which `load` opens.

        Parameters
        ----------
        path : path or URL
            The file to write. A profile that is there is replaced once the new one is whole.
        """
        refuse_overwriting(path, *self._inputs)
        saving.save(path, "profile", without_private_values(self._content))

    def __repr__(self) -> str:
        return f"Profile({self.n_rows:,} rows, {len(self.columns):,} columns)"
