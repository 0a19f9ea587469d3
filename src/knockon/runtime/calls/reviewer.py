"""Compares each prediction with its outcome once that is known, and has the model learn."""

import asyncio
from itertools import islice

import structlog

from knockon.errors import KnockonError
from knockon.files import load_cache, save_cache
from knockon.prediction.model import Model, review
from knockon.runtime.checking.scheduler import Scheduler
from knockon.runtime.checking.signals import Signals
from knockon.runtime.state import State
from knockon.schemas.events import decode_all, encode_all
from knockon.schemas.records import Action, Review

_PAUSE_S = 1
_RECHECK_S = 10
_BATCH = 50
_LOOK_AHEAD = 200
_REVIEWS_PER_SAVE = 500

logger = structlog.get_logger()


class Reviewer:
    """Reviews actions in the background, and owns the model.

    The model is saved only to spare the next start from reading every review again.
    """

    def __init__(self, state: State, signals: Signals, scheduler: Scheduler) -> None:
        self._state = state
        self._signals = signals
        self._scheduler = scheduler
        self._file = state.folder / "model.json"
        self.model = self._load()
        self._saved_at = self.model.reviews
        for missed in state.catalog.reviews(after=self.model.reviews):
            self.model.learn(missed)

    async def run(self) -> None:
        while True:
            cursor = self._state.log.last_seq
            try:
                waiting = await self.catch_up()
            except (KnockonError, OSError) as error:
                logger.warning("review_failed", error=str(error))
                waiting = True
            await self._state.bus.receive(cursor, limit=1, wait_s=_RECHECK_S if waiting else None)
            await asyncio.sleep(_PAUSE_S)

    async def catch_up(self) -> bool:
        """Review whatever can be. True if some actions still wait for the observers."""
        while True:
            due = list(islice(self._state.catalog.due_for_review(), _LOOK_AHEAD))
            ready = list(islice(filter(self._is_ready, due), _BATCH))
            if not ready:
                return bool(due)
            self._review(ready)
            await asyncio.sleep(0)

    def save(self) -> None:
        is_stale = self.model.reviews > self._saved_at
        if is_stale and save_cache(self._file, encode_all(Model, self.model)):
            self._saved_at = self.model.reviews

    def _is_ready(self, action: Action) -> bool:
        wrote = action.changed or action.packages
        return not wrote or self._scheduler.has_settled(action.after or 0)

    def _review(self, actions: list[Action]) -> None:
        catalog = self._state.catalog
        names = self._state.log.next_ids(Review, len(actions))
        reviews = [
            review(
                action,
                name,
                harmed=catalog.is_confirmed_cause(action.id),
                revised=catalog.review_of(action.id) is not None,
            )
            for name, action in zip(names, actions, strict=True)
        ]
        events = self._state.log.append([("prediction.reviewed", each) for each in reviews])
        for event in events:
            assert isinstance(event.data, Review)
            self.model.learn(event.data)
        for each in reviews:
            if each.misses:
                self._signals.miss(each.action, each.misses)
        if self.model.reviews - self._saved_at >= _REVIEWS_PER_SAVE:
            self.save()

    def _load(self) -> Model:
        store = self._state.log.uuid
        saved = load_cache(self._file, lambda content: decode_all(Model, content))
        if saved and saved.store == store and saved.reviews <= self._state.catalog.count("review"):
            return saved
        return Model(store=store)
