"""Bounded, mergeable summaries of tables. Maps are fitted from these, never from rows."""
