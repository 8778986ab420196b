"""Sphinx's settings. The site is built from the repository's root, so that the pages' relative links hold."""

project = "ac_gq_jax"
extensions = ["myst_parser"]
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "docs/index.rst", "figures/README.md"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
suppress_warnings = ["misc.highlighting_failure"]
