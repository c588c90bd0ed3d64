"""The embedding process is shared, and outlives the sessions that use it."""

import gc
import weakref

import anyio

from octomind_acp.semantic.embedder import EmbedderConfig, Embedders


class Session:
    def __init__(self):
        self.notices = []

    def tell(self, text):
        self.notices.append(text)


async def test_a_closed_session_is_freed_while_its_collection_lives_on(data, env):
    async with anyio.create_task_group() as tasks:
        session, embedders = Session(), Embedders(tasks.start_soon)
        collection = embedders.get(EmbedderConfig("not a model", data, env), session.tell).collection("best")
        assert not await collection.filled()
        assert "Matching uses words alone" in session.notices[0]

        closed = weakref.ref(session)
        del session
        gc.collect()

        assert closed() is None
        assert not await collection.filled()
