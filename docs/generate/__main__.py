"""Write the reference pages. With --check, fail if they are out of date."""

import sys
from pathlib import Path

import report
import settings

for module in (settings, report):
    path, text = Path(__file__).parent.parent / f"{module.__name__}.md", module.page()
    if "--check" not in sys.argv:
        path.write_text(text, encoding="utf-8")
    elif path.read_text(encoding="utf-8") != text:
        sys.exit(f"{path} is out of date. Run: make reference")
