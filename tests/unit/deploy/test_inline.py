from collections import Counter

from fedtally.common.study.study import Study


def test_each_site_is_read_once_for_both_the_check_and_the_run(consortium, monkeypatch):
    reads = Counter()
    check = Study.check

    def counted(study, data):
        reads[data.stem] += 1
        return check(study, data)

    monkeypatch.setattr(Study, "check", counted)
    consortium.run("--report-only")
    assert reads == {"ash": 1, "beech": 1, "cherry": 1}
