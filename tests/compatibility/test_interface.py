import json

from tests.compatibility import interface


def test_the_public_interface_only_grows():
    pinned, now = json.loads(interface.PINNED.read_text()), interface.current()
    assert interface.breaks(pinned, now) == []
    assert now == pinned, "Record the additions: python -m tests.compatibility.interface"


def test_a_break_is_noticed():
    pinned = {"f": ["0:data", "top=5"], "g": []}
    assert interface.breaks(pinned, {"f": ["0:data", "top=5", "new=None"], "g": [], "h": ["0:x"]}) == []
    assert interface.breaks(pinned, {"f": ["0:data", "top=6", "new"]}) == [
        "g is gone",
        "f lost top=5",
        "f now needs new",
    ]
