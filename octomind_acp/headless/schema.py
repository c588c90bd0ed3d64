"""`--schema`: reads a JSON schema, and checks an answer against it."""

import re
from itertools import islice
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from octomind_acp.config.prompt_files import prompt
from octomind_acp.config.reading import read_text
from octomind_acp.core.codec import decode, encode
from octomind_acp.core.errors import BadInputError, ConfigError
from octomind_acp.core.text import one_line

MOST_BYTES = 1024 * 1024
_FENCE = re.compile(r"^[ \t]*(?:`{3,}|~{3,})[\w-]*[ \t\r]*$", re.MULTILINE)
_FAULTS = 10


class Schema:
    """A JSON schema read from a file. One that cannot be used raises BadInputError, which names the file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._schema = schema = decode(read_text(path, MOST_BYTES))
            if not isinstance(schema, dict) or not isinstance(schema.get("$schema", ""), str):
                raise BadInputError(f"{path}: a schema is a JSON object, whose $schema, if any, is a URI.")
            kind = validator_for(schema, default=Draft202012Validator)
            kind.check_schema(schema)
            resource = specification_with(kind.META_SCHEMA["$schema"]).create_resource(schema)
            _resolve_all(resource, Registry().resolver_with_root(resource))
        except ConfigError as error:
            raise BadInputError(str(error)) from None
        except SchemaError as error:
            raise BadInputError(f"{path}: not a JSON schema, at {error.json_path}: {one_line(error.message)}") from None
        except Unresolvable as error:
            raise BadInputError(f"{path}: the $ref {error.ref!r} is not in this file. Nothing is fetched.") from None
        except (ValueError, RecursionError) as error:
            raise BadInputError(f"{path}: not usable as JSON: {error}") from None
        self._validator = kind(schema, registry=Registry())  # the default registry would fetch

    def instruction(self) -> str:
        return f"{prompt('schema')}\n\n{encode(self._schema).decode()}"

    def check(self, answer: str) -> tuple[str, list[str]]:
        """Return the JSON in the answer, as the model wrote it, and what is wrong with it."""
        pieces = _FENCE.split(answer)
        text = (pieces[1] if len(pieces) == 3 else answer).strip()
        try:
            value = decode(text)
        except ValueError as error:
            return text, [f"It is not JSON: {error}"]
        try:
            errors = list(islice(self._validator.iter_errors(value), _FAULTS))
        except (RecursionError, Unresolvable):
            raise BadInputError(f"{self._path}: its references lead nowhere, or round in a circle.") from None
        return text, [f"{one_line(error.json_path)}: {one_line(error.message)}" for error in errors]


def _resolve_all(resource: Resource[Any], resolver: Any) -> None:
    """Look up every reference, so that a bad one is found before any money is spent."""
    if isinstance(resource.contents, dict) and isinstance(ref := resource.contents.get("$ref"), str):
        resolver.lookup(ref)
    for inner in resource.subresources():
        _resolve_all(inner, resolver.in_subresource(inner))
