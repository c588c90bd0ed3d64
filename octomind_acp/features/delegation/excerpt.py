"""Picks the few sentences of a long task that say what kind of work it is."""

import re
from collections.abc import Callable
from typing import NamedTuple

from octomind_acp.features.delegation.passages import BULLET, sentences
from octomind_acp.semantic.intent import prose_lines

MAX_EXCERPT = 400  # characters: some 85 tokens, which is what the model embeds in the time allowed
_MAX_SENTENCES = 50  # that are weighed; half come from each end
_SHARE = 0.5  # of the best sentence's worth, which the others need
_NEIGHBOUR = 0.35  # of a sentence's worth goes to those beside it in its paragraph
_OPENING, _ASKED, _BACKGROUND, _ASIDE = 1.5, 2.5, 0.4, 0.3  # what worth is multiplied by
_LABEL = re.compile(r"\s*(?:#+\s*([\w ]{1,30}):?\s*$|\**([A-Za-z][\w ]{1,24}?)\**:\**(?:\s+|$))")
_ASKING = re.compile(r"(?:(?:your|the) )?(?:task|goal|objective|job|request|ask|mission|what to do)s?\b", re.I)
_TERMS = re.compile(r"constraint|rule|output|format|return|report|guideline|deliverable|files|notes?$", re.I)
# How to behave and how to answer are said alike to every specialist.
_CONDUCT = re.compile(
    r"(?:please )?(?:do not|don\Wt|never|avoid|no |only |be |keep (?:it|the|your)|return|report|respond|reply|cite"
    r"|prefer|flag|stay|stop|if (?:you|something|anything)|when (?:you|done|finished)|you (?:have|may|can|must))",
    re.I,
)
# A sentence that starts so gives the background. The request is an order or a question.
_NARRATIVE = re.compile(
    r"(?:an?|the|this|that|these|there|it|its|i|my|we|our|you|they|their|he|his|she|her|some|last|every\w+|no\w+)\b"
    r"(?! (?:user )?(?:needs?|wants?|would like)\b)",
    re.I,
)


class _Sentence(NamedTuple):
    text: str
    line: int
    weight: float


class TaskExcerpt(NamedTuple):
    text: str
    whole: bool  # False when sentences had to be left out


def excerpt(task: str, distinctiveness: Callable[[str], float]) -> TaskExcerpt:
    """Shorten a task for routing. `distinctiveness` scores how well a sentence singles out one candidate."""
    lines = prose_lines(task) or [task[:MAX_EXCERPT]]
    if len(whole := " ".join(word for line in lines for word in line.split())) <= MAX_EXCERPT:
        return TaskExcerpt(whole, True)
    if len(found := _weighted(lines)) > _MAX_SENTENCES:
        found = found[: _MAX_SENTENCES // 2] + found[-_MAX_SENTENCES // 2 :]
    own = [each.weight * distinctiveness(each.text) for each in found]
    worth = list(own)
    for place in range(1, len(found)):
        if found[place - 1].line == found[place].line:
            worth[place] += _NEIGHBOUR * own[place - 1]
            worth[place - 1] += _NEIGHBOUR * own[place]
    kept, room = [], MAX_EXCERPT
    for place in sorted(range(len(found)), key=lambda place: -worth[place]):
        if worth[place] >= _SHARE * max(worth) and len(found[place].text) <= room:
            kept.append(place)
            room -= len(found[place].text) + 1
    return TaskExcerpt(" ".join(found[place].text for place in sorted(kept)), False)


def _weighted(lines: list[str]) -> list[_Sentence]:
    """Split lines into weighted sentences. A heading's weight lasts until the next, and a label's for its line."""
    found, section = list[_Sentence](), 1.0
    for number, line in enumerate(lines):
        weight, body = section, line
        if label := _LABEL.match(line):
            name = label[1] or label[2]
            weight = _ASKED if _ASKING.match(name) else _ASIDE if _TERMS.search(name) else 1.0
            section = 1.0 if line[label.end() :] else weight
            body = line[label.end() :] if weight != 1.0 or label[1] else line
        for text in sentences(" ".join(BULLET.sub("", body).split())):
            kinds = ((_CONDUCT, _ASIDE), (_ASKING, _ASKED), (_NARRATIVE, _BACKGROUND))
            own = next((value for kind, value in kinds if kind.match(text)), 1.0) * (1.0 if found else _OPENING)
            found.append(_Sentence(text[:MAX_EXCERPT], number, weight * own))
    return found
