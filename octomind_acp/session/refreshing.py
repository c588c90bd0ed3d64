"""Lends the keepalive a way to refresh the cache that is metered like any request."""

from octomind_acp.config.settings import Settings
from octomind_acp.core.feature import Feature, Upkeep
from octomind_acp.core.model import Reply, Request, StreamSink
from octomind_acp.core.record import record
from octomind_acp.features.keepalive import Cache, keepalive_feature
from octomind_acp.providers.gateway import Gateway
from octomind_acp.services.engine import Engine
from octomind_acp.services.side_query import NullSink
from octomind_acp.services.usage import MeteredProvider, UsageTracker
from octomind_acp.storage.journal import Journal


@record
class _Refresher:
    gateway: Gateway

    async def stream(self, request: Request, sink: StreamSink) -> Reply:
        return await self.gateway.refresh(request)


def metered_keepalive(
    settings: Settings, gateway: Gateway, journal: Journal, engine: Engine, upkeep: Upkeep
) -> Feature:
    meter = MeteredProvider(
        _Refresher(gateway), "keepalive", settings, journal, UsageTracker(journal, journal).note, engine
    )
    cache = Cache(gateway.cache_lifetime, lambda request: meter.stream(request, NullSink()))
    return keepalive_feature(settings, cache, upkeep)
