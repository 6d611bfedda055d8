from tests.release import surface


def test_nothing_that_was_released_has_changed():
    assert sorted(surface.pinned() - surface.current()) == []


def test_all_that_is_public_is_pinned():
    assert sorted(surface.current() - surface.pinned()) == [], "Run tests/release/surface.py."


def test_no_new_argument_is_required():
    """A required argument of a new function is fine, but not one added to a released function."""
    pinned = surface.pinned()
    added = [fact for fact in surface.current() - pinned if fact.endswith("required")]
    assert [fact for fact in added if fact.partition("(")[0] in pinned] == []
