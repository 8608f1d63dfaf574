"""Sphinx's settings for the manual."""

from pygments.lexers import TextLexer
from sphinx.highlighting import lexers

project = html_title = "hybridmodels"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx_copybutton"]
html_theme = "furo"
html_show_copyright = False

myst_heading_anchors = 3  # links to headings work as they do on GitHub
default_role = "literal"  # docstrings mark code as Markdown does
autodoc_typehints = "none"
autodoc_member_order = "bysource"
add_module_names = False
smartquotes = False  # it would make a dash of the -- in a flag

highlight_language = "text"
lexers["model"] = lexers["csv"] = TextLexer()
