from fedtally.common.study.rules import changes_between


def test_a_key_that_only_one_side_has_is_a_change():
    changes = changes_between({"kept": 1, "dropped": 2}, {"kept": 1, "added": 3})
    assert list(map(str, changes)) == ["dropped = unset (agreed: 2)", "added = 3 (agreed: unset)"]
