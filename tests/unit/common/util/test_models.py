from fedtally.common.util.models import Section


class Inner(Section):
    depth: int = 0


class Outer(Section):
    first_fields = "old_key"

    old_key: int = 1
    later_key: int = 2
    later_table: Inner = Inner()


def test_a_later_field_is_written_only_when_it_departs_from_its_default():
    assert Outer(later_key=2).model_dump() == {"old-key": 1}
    changed = Outer(later_key=0, later_table=Inner(depth=5))
    assert changed.model_dump() == {"old-key": 1, "later-key": 0, "later-table": {"depth": 5}}
    assert Outer.model_validate_json(changed.model_dump_json()) == changed
