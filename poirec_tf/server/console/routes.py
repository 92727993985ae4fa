"""The console's routes, with their authentication and error pages."""

from collections.abc import Awaitable, Callable, Mapping
from urllib.parse import parse_qsl

import orjson
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from fastapi.routing import APIRoute
from starlette.datastructures import QueryParams

from poirec_tf.server.console.api_reference import build_reference_page
from poirec_tf.server.console.people import PeoplePages
from poirec_tf.server.console.places import PlacePages
from poirec_tf.server.console.rendering import Page, PageRenderer, read_static_file
from poirec_tf.server.console.service import ServicePages
from poirec_tf.server.console.sessions import SESSION_COOKIE, SessionManager, reject_cross_site_request
from poirec_tf.server.executors import BoundedExecutor
from poirec_tf.server.responses import build_error_response, build_json_response
from poirec_tf.server.security import has_key_header, is_api_key

MAX_FORM_BYTES = 2**16
Endpoint = Callable[[Request], Awaitable[Response]]


class Console:
    """Serves the pages on threads of its own, so that an operator does not occupy those of the app's requests."""

    def __init__(
        self, people: PeoplePages, places: PlacePages, service: ServicePages, api_key: str, tile_url: str | None
    ) -> None:
        self._people = people
        self._places = places
        self._service = service
        self._sessions = SessionManager(api_key)
        self._renderer = PageRenderer(tile_url)
        self._executor = BoundedExecutor("console", 2)

    def add_routes(self, app: FastAPI) -> None:
        """Add the routes to `app`, outside its OpenAPI document."""
        endpoints: dict[str, Endpoint] = {
            "GET /": self._create_page_endpoint(self._people.build_index_page),
            "GET /docs": self._create_page_endpoint(lambda _: build_reference_page(app.openapi())),
            "GET /console/places": self._create_page_endpoint(self._places.build_search_page),
            "GET /console/place": self._create_page_endpoint(self._places.build_place_page),
            "GET /console/service": self._create_page_endpoint(self._service.build_status_page),
            "GET /console/map-places": self._get_background_places,
            "GET /console/static/{name}": self._get_static_file,
            "POST /console/place": self._create_form_endpoint(self._places.update_place),
            "POST /console/interests": self._create_form_endpoint(self._people.update_interests),
            "POST /console/delete-user": self._create_form_endpoint(self._people.delete_user),
            "POST /console/rollback": self._create_form_endpoint(self._service.apply_rollback),
            "POST /console/sign-in": self._post_sign_in,
            "POST /console/sign-out": self._post_sign_out,
        }
        for route, endpoint in endpoints.items():
            method, path = route.split()
            app.router.add_api_route(
                path,
                self._add_error_page(endpoint),
                methods=[method],
                name="page",
                include_in_schema=False,
                route_class_override=APIRoute,
            )

    def _create_page_endpoint(self, build_page: Callable[[QueryParams], Page]) -> Endpoint:
        def render_page(request: Request) -> Response:
            page = build_page(request.query_params)
            return self._renderer.render_page(page, self._sessions.create_csrf_token(request))

        async def get_page(request: Request) -> Response:
            await self._require_login(request)
            return await self._executor.run(render_page, request)

        return get_page

    def _create_form_endpoint(self, apply_form: Callable[[Mapping[str, str]], str]) -> Endpoint:
        async def post_form(request: Request) -> Response:
            form = await self._read_authenticated_form(request)
            return RedirectResponse(await self._executor.run(apply_form, form), 303)

        return post_form

    def _add_error_page(self, endpoint: Endpoint) -> Endpoint:
        """Wrap `endpoint`, so that an error has the API's status and message, as HTML."""

        async def handle_request(request: Request) -> Response:
            try:
                return await endpoint(request)
            except Exception as error:
                response = build_error_response(error)
            if response.status_code == 401:
                next_url = f"{request.url.path}?{request.url.query}" if request.method == "GET" else "/"
                return self._render_sign_in_page(next_url.removesuffix("?"))
            context = {"status": response.status_code, "message": orjson.loads(response.body)["error"]}
            csrf_token = self._sessions.create_csrf_token(request) if await self._is_signed_in(request) else None
            return self._renderer.render_page(Page("error.html", context, response.status_code), csrf_token)

        return handle_request

    async def _get_background_places(self, request: Request) -> Response:
        await self._require_login(request)
        return build_json_response(await self._executor.run(self._places.list_background_places, request.query_params))

    async def _get_static_file(self, request: Request) -> Response:
        try:
            file = read_static_file(request.path_params["name"])
        except KeyError:
            raise HTTPException(404, "There is no such file.") from None
        return Response(file.content, 200, {"Cache-Control": "max-age=31536000, immutable"}, file.media_type)

    async def _post_sign_in(self, request: Request) -> Response:
        form = await _read_form(request)
        next_url = form.get("next", "/")
        if not next_url.startswith(("/?", "/console/", "/docs")):  # Never redirect to another site.
            next_url = "/"
        if not is_api_key(request, form.get("key", "").encode()):
            return self._render_sign_in_page(next_url, "That is not this server's API key.")
        response = RedirectResponse(next_url, 303)
        self._sessions.start_session(request, response)
        return response

    async def _post_sign_out(self, request: Request) -> Response:
        await self._read_authenticated_form(request)
        response = RedirectResponse("/", 303)
        response.delete_cookie(SESSION_COOKIE)
        return response

    def _render_sign_in_page(self, next_url: str, error: str | None = None) -> Response:
        response = self._renderer.render_page(Page("sign_in.html", {"next_url": next_url, "error": error}, 401))
        response.headers["WWW-Authenticate"] = "Bearer"
        return response

    async def _is_signed_in(self, request: Request) -> bool:
        return self._sessions.has_session(request) or await has_key_header(request)

    async def _require_login(self, request: Request) -> None:
        if not await self._is_signed_in(request):
            raise HTTPException(401)

    async def _read_authenticated_form(self, request: Request) -> dict[str, str]:
        await self._require_login(request)
        form = await _read_form(request)
        self._sessions.validate_csrf_token(request, form.get("csrf_token", ""))
        return form


async def _read_form(request: Request) -> dict[str, str]:
    reject_cross_site_request(request)
    async with request.app.state.body_reader.read_body(request, MAX_FORM_BYTES) as body:
        return dict(parse_qsl(body.content.decode(errors="replace"), keep_blank_values=True))
