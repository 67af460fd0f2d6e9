"""Settings for `make docs`, which builds the manual as a site."""

from sphinx_gallery.sorting import ExplicitOrder

import sourceward

EXAMPLES = (
    "review_repairs migration in_service monthly_refits many_sites vendor_score_in_sql "
    "absent_features embeddings"
)

project = "sourceward"
version = release = sourceward.__version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx_gallery.gen_gallery"]
exclude_patterns = ["sg_execution_times.rst"]
default_role = "literal"
myst_heading_anchors = 3

html_theme = "furo"
html_title = f"sourceward {version}"
html_show_copyright = False

autodoc_member_order = "bysource"
autodoc_typehints = "none"
numpydoc_show_class_members = False

sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    "filename_pattern": r"\.py",
    "within_subsection_order": ExplicitOrder([f"{name}.py" for name in EXAMPLES.split()]),
    "download_all_examples": False,
    "write_computation_times": False,
    "abort_on_example_error": True,
}
