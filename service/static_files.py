"""The page's scripts and styles."""

from fastapi.staticfiles import StaticFiles


class PageFiles(StaticFiles):
    pass
