"""The FastAPI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer

from traffic_tfm import Project

from .metrics import CountReplies, Metrics, reply_counter
from .problems import PROBLEM, add_problem_handlers
from .routes import advice, corrections, feed, forecasts, health, network, ogc, page
from .security import Access, Guard
from .state import State
from .static_files import PageFiles


def create_app(project: Project, host: str = "127.0.0.1") -> FastAPI:
    """`host` is the address that the server listens on: any but loopback needs the key."""
    access = Access.on(host)
    replies = reply_counter()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with project.live.watching_registry():
            yield

    app = FastAPI(title="traffic-tfm", version=version("traffic-tfm"), docs_url=None, redoc_url=None, lifespan=lifespan)
    app.state.shared = State(project)
    app.state.metrics = Metrics(project, replies)
    app.state.access = access
    app.add_middleware(Guard, access=access)
    app.add_middleware(CountReplies, replies=replies)
    add_problem_handlers(app)
    for routes in (forecasts, network, feed, corrections, advice, health, ogc, page):
        app.include_router(
            routes.router,
            responses={"4XX": PROBLEM},
            dependencies=[Depends(HTTPBearer(auto_error=False))] if access.is_public else [],
        )
    app.include_router(health.probes)

    app.include_router(page.pages)
    app.mount("/static", PageFiles(directory=page.STATIC))
    return app
