"""Render a dedupe run or a link run as one self-contained HTML page."""

from matcher.report.cluster_data import build_dedupe_data
from matcher.report.link_data import build_link_data
from matcher.report.render import render_page

__all__ = ["build_dedupe_data", "build_link_data", "render_page"]
