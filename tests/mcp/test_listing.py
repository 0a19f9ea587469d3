import copy

import jsonschema
import pytest

from knockon.mcp.tool_calls import ToolList

CLOSED = {"type": "object", "properties": {"n": {"type": "integer"}}, "additionalProperties": False}


@pytest.mark.parametrize(
    ("schema", "is_extended", "has_room"),
    [
        ({}, False, True),
        ({"type": "object", "required": ["n"]}, False, True),
        (CLOSED, True, True),
        ({"type": "object", "additionalProperties": {"type": "integer"}}, True, True),
        ({"$ref": "#/$defs/Closed", "$defs": {"Closed": CLOSED}}, False, False),
        ({"type": "object", "oneOf": [CLOSED]}, False, False),
        ({"type": "object", "maxProperties": 1}, False, False),
        ({"type": "object", "properties": {"knockon": {"type": "integer"}}}, False, False),
    ],
)
def test_feedback_never_breaks_an_output_schema(schema, is_extended, has_room):
    listing, listed = ToolList(), copy.deepcopy(schema)
    result = {"content": [], "structuredContent": {"n": 1}}

    assert listing.learn({"tools": [{"name": "t", "outputSchema": listed}]}) == is_extended
    listing.add_feedback("t", result, "Broken.")

    jsonschema.validate(result["structuredContent"], listed)
    assert (listed != schema) == is_extended
    assert ("knockon" in result["structuredContent"]) == has_room
    assert result["content"] == [{"type": "text", "text": "Broken."}]


def test_a_hint_holds_across_pages_until_it_expires_or_the_list_changes():
    listing = ToolList()
    for name, life in {"first": {}, "second": {"ttlMs": 10**9}, "stale": {"ttlMs": 0}}.items():
        listing.learn({"tools": [{"name": name, "annotations": {"readOnlyHint": True}}], **life})

    names = ("first", "second", "stale", "unlisted")
    assert list(filter(listing.is_read_only, names)) == ["first", "second"]
    listing.forget_hints()
    assert list(filter(listing.is_read_only, names)) == []
