"""The FastAPI application."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path

import jinja2
from fastapi import Depends, FastAPI
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.security import HTTPBearer

from service.metrics import CountReplies, Metrics
from service.problems import PROBLEM, add_problem_handlers
from service.routes import feed, forecasts, health, network
from service.security import Access, Guard
from service.state import State
from traffic_tfm import Project
from traffic_tfm.workflows.champion import watching_registry


def create_app(project: Project, host: str = "127.0.0.1") -> FastAPI:
    """`host` is the address that the server listens on: any but loopback needs the key."""
    access, replies = Access.on(host), Counter[int]()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with watching_registry(project.workspace):
            yield

    # FastAPI's own documentation pages load scripts from a CDN, and nothing here leaves the machine.
    app = FastAPI(title="traffic-tfm", version=version("traffic-tfm"), docs_url=None, redoc_url=None, lifespan=lifespan)
    app.state.held, app.state.metrics = State(project), Metrics(project, replies)
    app.add_middleware(Guard, access=access)
    app.add_middleware(CountReplies, replies=replies)
    add_problem_handlers(app)
    for routes in (forecasts, network, feed, health):
        app.include_router(
            routes.router,
            responses={"4XX": PROBLEM},
            dependencies=[Depends(HTTPBearer(auto_error=False))] * access.is_public,
        )
    app.include_router(health.probes)

    @app.get("/docs", include_in_schema=False)
    def docs() -> HTMLResponse:
        template = jinja2.Template(Path(__file__).with_name("docs.html").read_text("utf-8"), autoescape=True)
        return HTMLResponse(
            template.render(api=app.openapi(), description=None if access.is_public else project.config.description)
        )

    @app.get("/", include_in_schema=False)
    def home() -> RedirectResponse:
        return RedirectResponse("docs")

    return app
