"""Question files and labelled-pair files, as JSON Lines or in SQuAD's format."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from ..errors import InvalidInput
from ._calibration import Pair
from ._records import Record, read_records

_QUESTION_TIP = 'A line looks like {"question": "...", "answer": "...", "paraphrases": ["..."]}.'
_PAIR_TIP = 'A line looks like {"question": "...", "passage": "...", "relevant": true}.'
_SQUAD_TIP = "SQuAD's format is data[].paragraphs[] with a context, and qas[] with a question and answers."


@dataclass(frozen=True)
class Question:
    """`span` is where in `context` the first answer stands, if the file tells."""

    id: str
    text: str
    paraphrases: tuple[str, ...] = ()
    answers: tuple[str, ...] = ()
    context: str | None = None
    span: tuple[int, int] | None = None
    title: str = ""


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("the text is blank")
    return text


_Text = Annotated[str, AfterValidator(_not_blank)]
_Asked = Annotated[str, Field(strict=True), AfterValidator(_not_blank)]  # an answer may be a number, a question not


class _Row(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _tidy_keys(cls, fields: Any) -> Any:
        """Exports spell keys as "Question" and write null for what is absent."""
        if not isinstance(fields, dict):
            raise ValueError("a JSON object is needed")
        return {key.strip().lower(): value for key, value in fields.items() if value is not None}


class _Answer(_Row):
    text: _Text
    answer_start: int | None = Field(None, ge=0)


class _QuestionRow(_Row):
    question: _Asked
    id: str = ""
    paraphrases: list[_Asked] = []
    answers: list[_Answer] = Field([], validation_alias=AliasChoices("answers", "answer"))
    context: str | None = None
    title: str = ""

    @field_validator("answers", mode="before")
    @classmethod
    def _any_spelling(cls, answers: Any) -> Any:
        """One answer or a list, as texts or objects, or the parallel lists of Hugging Face's exports."""
        if isinstance(answers, dict) and isinstance(texts := answers.get("text"), list):
            starts = answers.get("answer_start")
            if not isinstance(starts, list) or len(starts) != len(texts):
                starts = [None] * len(texts)
            return [{"text": text, "answer_start": start} for text, start in zip(texts, starts, strict=True)]
        listed = answers if isinstance(answers, list) else [answers]
        return [answer if isinstance(answer, dict) else {"text": answer} for answer in listed if answer != ""]

    @model_validator(mode="after")
    def _located_answers_are_in_the_context(self) -> Self:
        for answer in self.answers:
            if self.context and answer.answer_start is not None and answer.text not in self.context:
                raise ValueError(f"the answer {answer.text!r} is not in its context")
        return self

    def as_question(self, default_id: str, title: str = "") -> Question:
        return Question(
            id=self.id or default_id,
            text=self.question,
            paraphrases=tuple(self.paraphrases),
            answers=tuple(dict.fromkeys(answer.text for answer in self.answers)),
            context=self.context,
            span=self._span(),
            title=self.title or title,
        )

    def _span(self) -> tuple[int, int] | None:
        if not self.context or not self.answers:
            return None
        answer = self.answers[0]
        # The nearest occurrence: tools that count bytes or UTF-16 units write offsets that are a little off.
        starts = (found.start() for found in re.finditer(f"(?={re.escape(answer.text)})", self.context))
        start = min(starts, key=lambda start: abs(start - (answer.answer_start or 0)), default=None)
        return None if start is None else (start, start + len(answer.text))


class _Paragraph(_Row):
    context: _Text
    qas: list[_QuestionRow]

    @field_validator("qas", mode="before")
    @classmethod
    def _hand_down_context(cls, qas: Any, info: ValidationInfo) -> Any:
        if not isinstance(qas, list):
            return qas
        return [{**row, "context": info.data.get("context")} if isinstance(row, dict) else row for row in qas]


class _Article(_Row):
    title: str = ""
    paragraphs: list[_Paragraph]


class _Squad(_Row):
    data: list[_Article]


class _PairRow(_Row):
    question: _Asked = Field(validation_alias=AliasChoices("question", "query"))
    passage: _Text = Field(validation_alias=AliasChoices("passage", "context", "text"))
    relevant: bool = Field(validation_alias=AliasChoices("relevant", "label"))


def read_questions(path: str | os.PathLike[str]) -> list[Question]:
    """A file's questions. One without an id is named by its place in the file, from 1."""
    rows: list[tuple[_QuestionRow, str]] = []
    for record in read_records(path):
        if _is_squad(record):
            for article in record.read_as(_Squad, _SQUAD_TIP).data:
                rows += [(row, article.title) for paragraph in article.paragraphs for row in paragraph.qas]
        else:
            rows.append((record.read_as(_QuestionRow, _QUESTION_TIP), ""))
    if not rows:
        raise InvalidInput(f"{path} holds no questions.", _QUESTION_TIP)
    return [row.as_question(str(place), title) for place, (row, title) in enumerate(rows, 1)]


def read_pairs(path: str | os.PathLike[str]) -> list[Pair]:
    """A file's labelled pairs. A SQuAD question pairs with its own passage, and one of another article."""
    pairs: list[Pair] = []
    for record in read_records(path):
        if _is_squad(record):
            pairs += _squad_pairs(record.read_as(_Squad, _SQUAD_TIP))
        else:
            row = record.read_as(_PairRow, _PAIR_TIP)
            pairs.append(Pair(row.question, row.passage, row.relevant))
    if not pairs:
        raise InvalidInput(f"{path} holds no pairs.", _PAIR_TIP)
    return pairs


def _is_squad(record: Record) -> bool:
    return isinstance(record.value, dict) and "data" in record.value and "question" not in record.value


def _squad_pairs(squad: _Squad) -> Iterator[Pair]:
    articles = [article.paragraphs for article in squad.data if article.paragraphs]
    for index, paragraphs in enumerate(articles):
        others = articles[index + 1 :] + articles[:index]
        answerable = [(row, own) for own in paragraphs for row in own.qas if row.answers]
        for turn, (row, own) in enumerate(answerable):
            yield Pair(row.question, own.context, True)
            if others:  # taken in rotation, so that the same file always gives the same pairs
                other = others[turn % len(others)]
                yield Pair(row.question, other[turn % len(other)].context, False)
