"""pyproject.toml can find packages or list them, but not both, and `rules/` ships as one that it cannot find."""

from setuptools import find_namespace_packages, setup

setup(packages=[*find_namespace_packages(include=["matcher", "matcher.*"]), "matcher.rules"])
