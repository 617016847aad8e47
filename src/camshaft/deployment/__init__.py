"""From a bundle to a C project: its stages, its tables, its files, and its program."""

from camshaft.deployment.project import Deployed, deploy, write_project

__all__ = ["Deployed", "deploy", "write_project"]
