"""Puts questions, forms and links to the user, a line at a time."""

from collections.abc import Sequence

from octomind_acp.core.codec import Json, decode
from octomind_acp.core.interfaces import Elicited
from octomind_acp.tui.page import Page
from octomind_acp.tui.paint import paint, wrapped

_BOOLEANS = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}
_CHECKED = ("type", "minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems")


class Form:
    """Asks one question or form. Its caller holds the lock of the QuestionBox."""

    def __init__(self, page: Page) -> None:
        self._page, self._questions = page, page.questions

    async def line(self, question: str, options: Sequence[str]) -> str:
        """Ask for a line of text, which may be empty. A number stands for its option."""
        width, numbered = self._page.width, {str(number): text for number, text in enumerate(options, 1)}
        rows = [row for number, text in numbered.items() for row in wrapped(text, width, "", f"  {number}  ")]
        self._page.block([*wrapped(question, width, "bold", "? "), *rows])
        answer = await self._questions.ask("A number or your own words" if options else "Your answer", {})
        return answer if answer in options else numbered.get(answer, answer)

    async def put(self, question: Json) -> Elicited:
        self._page.note(question["message"], "bold", "? ")
        if question["mode"] == "url":
            self._page.block([paint(question["url"], "underline")])  # on one line, so that it can be copied
            choices = {"y": "I will open it in my browser", "n": "Decline"}
            return Elicited("accept" if await self._questions.ask("Open this address?", choices) == "y" else "decline")
        schema, content = question["requestedSchema"], {}
        for name, field in schema.get("properties", {}).items():
            if (value := await self._field(name, field)) is not None:
                content[name] = value
            elif name in schema.get("required", ()):
                return Elicited("decline")
        self._page.note("\n".join(f"{name}: {value}" for name, value in content.items()) or "No fields are filled.")
        sent = await self._questions.ask("Send this?", {"y": "Send", "n": "Decline"}) == "y"
        return Elicited("accept", content) if sent else Elicited("decline")

    async def _field(self, name: str, field: Json) -> object:
        """Ask for a field until the answer fits. Returns None when it is left out."""
        from jsonschema import Draft202012Validator  # 41 ms that only a form needs

        options = _options(field.get("items", field))
        default = f"(default: {field['default']})" if "default" in field else ""
        manner = {"boolean": "(yes or no)", "array": "(several, with commas)"}.get(str(field.get("type")), "")
        label = " ".join(filter(None, [f"{field.get('title', name)}:", field.get("description"), manner, default]))
        validator = Draft202012Validator({key: field[key] for key in _CHECKED if key in field})
        while text := await self.line(label, options):
            value = _value(text, field, options)
            faults = [error.message for error in validator.iter_errors(value)]
            given = value if isinstance(value, list) else [value]
            faults += [f"{each!r} is not one of the options" for each in given if options and each not in options]
            if not faults:
                return value
            self._page.warn(faults[0])
        return field.get("default")


def _options(field: Json) -> list[str]:
    titled = field.get("oneOf") or field.get("anyOf") or ()
    return [str(each) for each in field.get("enum") or [each.get("const") for each in titled]]


def _value(text: str, field: Json, options: Sequence[str]) -> object:
    match field.get("type"):
        case "boolean":
            return _BOOLEANS.get(text.lower(), text)
        case "array":
            numbered = {str(number): option for number, option in enumerate(options, 1) if str(number) not in options}
            return [numbered.get(each.strip(), each.strip()) for each in text.split(",")]
        case "number" | "integer":
            try:
                return decode(text)
            except ValueError:
                return text
    return text
