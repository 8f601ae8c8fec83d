"""A Django project in one file, with a synchronous view."""

from django.conf import settings
from django.core.asgi import get_asgi_application
from django.http import HttpRequest, JsonResponse
from django.urls import path


def greet(request: HttpRequest) -> JsonResponse:
    return JsonResponse({"message": "Hello, world!"}, json_dumps_params={"separators": (",", ":")})


urlpatterns = [path("", greet)]
settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["localhost"])
app = get_asgi_application()
