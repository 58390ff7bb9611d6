"""Explains pods in one thread, since an explanation tries things out on the simulation that all share."""

import asyncio
import queue
import threading
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import count

from berth.explain.explainer import Explainer
from berth.explain.results import Explanation


@dataclass(order=True)
class _Question:
    #: Those without fixes take milliseconds, and go first.
    with_fixes: bool
    ticket: int
    explainer: Explainer = field(compare=False)
    pod: str = field(compare=False)
    #: The explainer's earlier answers. Another tab may have asked the same meanwhile.
    known: dict[tuple[str, bool], Explanation] = field(compare=False)
    answer: Future[Explanation] = field(compare=False, default_factory=Future)


class Explanations:
    def __init__(self) -> None:
        self._questions: queue.PriorityQueue[_Question] = queue.PriorityQueue()
        self._tickets = count()
        self._explainer: Explainer | None = None
        self._answers: dict[tuple[str, bool], Explanation] = {}
        threading.Thread(target=self._work, name="explanations", daemon=True).start()

    async def of(self, explainer: Explainer, pod: str, with_fixes: bool) -> Explanation:
        """If the caller is cancelled before its turn, the work is not done."""
        if explainer is not self._explainer:
            self._explainer, self._answers = explainer, {}
        if found := self._answers.get((pod, with_fixes)):
            return found
        question = _Question(with_fixes, next(self._tickets), explainer, pod, self._answers)
        self._questions.put(question)
        return await asyncio.wrap_future(question.answer)

    def _work(self) -> None:
        while True:
            self._answer(self._questions.get())

    def _answer(self, question: _Question) -> None:
        if question.answer.set_running_or_notify_cancel():
            key = question.pod, question.with_fixes
            try:
                if key not in question.known:
                    question.known[key] = question.explainer.explain(*key, self._answer_quick_ones)
            except Exception as error:
                question.answer.set_exception(error)
            else:
                question.answer.set_result(question.known[key])

    def _answer_quick_ones(self) -> None:
        """Between two trials of a search for fixes, which can take seconds in all."""
        while not self._questions.empty():
            if (question := self._questions.get()).with_fixes:
                self._questions.put(question)
                return
            self._answer(question)
