"""Django has no lifespan, so hooks give it a startup and a shutdown:

servery examples.django_site:app --hooks examples.django_site:hooks
"""

from django.conf import settings
from django.core.asgi import get_asgi_application
from django.http import Http404, HttpRequest, JsonResponse
from django.urls import path

import servery

settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["localhost", "127.0.0.1"])
app = get_asgi_application()
hooks = servery.Hooks()
prices: dict[str, int] = {}


# Hooks run on the event loop, so use the ORM's async methods in them.
@hooks.on_startup
async def load_prices() -> None:
    prices.update(tea=3, cake=5)


@hooks.on_shutdown
def forget_prices() -> None:
    print(f"forgot {len(prices)} prices")
    prices.clear()


def price(request: HttpRequest, item: str) -> JsonResponse:
    if item not in prices:
        raise Http404
    return JsonResponse({item: prices[item]})


urlpatterns = [path("price/<item>", price)]
