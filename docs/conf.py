"""Sphinx's settings for `nox -s site`, which builds the manual with the repository's root as its source.

The Markdown is written for a git host, so it has no Sphinx markup. What a site needs is added here:
the navigation, a page for each example, and a page for each public name, made from its docstring.
"""

import importlib
import inspect
import re
import shutil
from functools import cached_property
from pathlib import Path
from types import FunctionType

from sphinx.ext.autodoc.mock import mock
from sphinx.util import logging

import anyols

DOCS = Path(__file__).resolve().parent
MODULES = ["anyols", "anyols.formula", "anyols.plot", "anyols.sklearn", "anyols.torch"]
# A link from a public name to the file that defines it, as in [`anyols.fit`](../src/anyols/_api/fit.py).
NAME_LINK = re.compile(r"\[`(anyols\.[\w.]+)`\]\(([./]*src/[\w/]+\.py)\)")
FILE_LINK = re.compile(r"\[([^]]+)\]\(([\w./-]+\.(?:md|py))\)")

project, release = "anyols", anyols.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "docs/*.md", "docs/api/*.rst", "examples/*.py"]
exclude_patterns = [".*", "build", "src", "tests"]
source_suffix = {".md": "markdown", ".py": "markdown", ".rst": "restructuredtext"}
myst_heading_anchors = 4
smartquotes_action = "D"  # dashes only, so that quotes and shapes stay as they are typed

default_role = "py:obj"
autodoc_mock_imports = ["torch"]
autodoc_typehints = "none"
napoleon_google_docstring = napoleon_use_param = False
napoleon_custom_sections = [("Attributes", "params_style")]  # which allows several names on a line
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"anyols {release}"
html_static_path = html_css_files = ["site.css"]
html_copy_source = html_show_copyright = False


def page_of(name):
    """The name's page. Some file systems cannot tell `Fit` from `fit`, so classes get a suffix."""
    return name + "-class" * name.rpartition(".")[2][0].isupper()


def arguments_of(cls):
    """The signature to show. Results have none, since users do not make them."""
    if "Parameters\n" not in inspect.getdoc(cls):
        return "()"
    _, *arguments = inspect.signature(cls.__init__).parameters.values()
    return inspect.Signature([argument.replace(annotation=argument.empty) for argument in arguments])


def members_of(cls):
    """The properties and then the methods that anyols itself documents, in the order of the source."""
    own = [base for base in cls.__mro__ if base.__module__.startswith("anyols")]
    for kind, wanted in [("property", property | cached_property), ("method", FunctionType)]:
        for base in own:
            for name, value in vars(base).items():
                public = not name.startswith("_") and value is getattr(cls, name, None)  # and not overridden
                if public and isinstance(value, wanted) and value.__doc__:
                    yield kind, name


def write_reference(app):
    shutil.rmtree(DOCS / "api", ignore_errors=True)
    (DOCS / "api").mkdir()
    for path in MODULES:
        with mock(autodoc_mock_imports):
            module = importlib.import_module(path)
        for name in module.__all__:
            title, value = f"{path}.{name}", getattr(module, name)
            lines = [title, "=" * len(title), "", f".. currentmodule:: {path}", ""]
            if inspect.isclass(value):
                lines += [f".. autoclass:: {name}{arguments_of(value)}", ""]
                lines += [f"   .. auto{kind}:: {member}" for kind, member in members_of(value)]
            else:
                lines += [f".. autofunction:: {name}"]
            (DOCS / "api" / f"{page_of(title)}.rst").write_text("\n".join(lines) + "\n", encoding="utf-8")


def toctree(pages, caption=""):
    lines = ["```{toctree}", ":hidden:", *[f":caption: {caption}"] * bool(caption), "", *pages, "```"]
    return "\n" + "\n".join(lines) + "\n"


def adapt(app, docname, source):
    """Turn a file of the repository into a page. One that the navigation does not reach fails the build."""
    text = source[0]
    if docname.startswith("examples/"):
        text = f"# {Path(docname).name}.py\n\n````python\n{text}````\n"
    elif docname == "README":
        pages = re.findall(r"^\| \[(.*?)\]\((docs/[\w-]+)\.md\)", text, re.MULTILINE)
        text += toctree(f"{title} <{page}>" for title, page in pages)
        text += toctree(sorted(page for page in app.env.found_docs if "examples/" in page), "Examples")
    elif docname == "docs/reference":
        names = [name for name, _ in NAME_LINK.findall(text)]
        text += toctree(f"{name.removeprefix('anyols.')} <api/{page_of(name)}>" for name in names)

    def to_docstring(link):
        file = Path(app.env.doc2path(docname)).parent / link[2]
        definition = rf"^(def|class) {link[1].rpartition('.')[2]}\b"
        if not (file.is_file() and re.search(definition, file.read_text(encoding="utf-8"), re.MULTILINE)):
            logging.getLogger(__name__).warning(f"{link[2]} does not define {link[1]}", location=docname)
        return f"[`{link[1]}`](/docs/api/{page_of(link[1])}.rst)"

    def to_download(link):
        """MyST takes every .md and .py file for a page, even one that is not part of the site."""
        file = (Path(app.env.doc2path(docname)).parent / link[2]).resolve()
        outside = file.is_file() and app.env.path2doc(file) not in app.env.found_docs
        return f"[{link[1]}](path:{link[2]})" if outside else link[0]

    source[0] = FILE_LINK.sub(to_download, NAME_LINK.sub(to_docstring, text))


def copy_front_page(app, error):
    if error is None:
        shutil.copy(app.outdir / "README.html", app.outdir / "index.html")


def setup(app):
    app.connect("builder-inited", write_reference)
    app.connect("source-read", adapt)
    app.connect("build-finished", copy_front_page)
