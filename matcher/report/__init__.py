"""The page on which a person reviews and corrects a run: as one HTML file, or served by `matcher app`.

Python turns a run into JSON (`cluster_data`, `link_data`), and `render` embeds it with the scripts in `assets`. The
scripts draw the page from that data, and record each click as lines of a decisions file. A Remove of "Acme Inc" from a
cluster that also has "Acme Ltd" becomes the line `no,unscored,,Removed in the report.,Acme Inc,Acme Ltd`.
"""

from matcher.report.render import build_page_data, render_app_page, render_report
from matcher.report.row_data import Scope

__all__ = ["Scope", "build_page_data", "render_app_page", "render_report"]
