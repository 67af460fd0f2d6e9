"""An adapter's findings for people: as data, as text and as HTML."""
