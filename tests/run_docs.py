"""Run the Python blocks of Markdown pages. A text block right after one must be what it prints."""

import contextlib
import io
import re
import sys
import warnings
from pathlib import Path

BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.MULTILINE | re.DOTALL)

warnings.simplefilter("error")
for page in sys.argv[1:]:
    names, blocks = {}, BLOCK.findall(Path(page).read_text(encoding="utf-8"))
    for code, expected in blocks:
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(compile(code, page, "exec"), names)
        if output.getvalue() != expected:
            sys.exit(f"{page}:\n{code}\nprints\n{output.getvalue()}\nbut the page shows\n{expected}")
    print(f"{Path(page).name}: {len(blocks)} blocks ran")
