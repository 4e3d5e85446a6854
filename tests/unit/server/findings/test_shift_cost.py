import pytest

from fedtally.server.findings.observations import finding_of, observe
from fedtally.server.findings.shift_cost import with_shift_costs
from fedtally.server.results.schema import Member

NOTE = finding_of("shift", (), [observe("population-differs", classes=["cat"])])
NOISE = finding_of("label-noise", (), [observe("noisy-labels", classes=["cat"])])


def member(examples, **fields):
    return Member(name="ash", status="scored", statement="", examples=examples, **fields)


@pytest.mark.parametrize(
    ("share", "interval", "findings", "cost"),
    [
        (0.1, (0.05, 0.2), (), "likely"),
        (0.1, (0.05, 0.2), (NOISE,), "unknown"),
        (0.1, (0.0, 0.3), (), "unknown"),
        (0.3, (0.26, 0.34), (), "unknown"),
        (0.45, (0.2, 0.7), (), "unknown"),
        (0.45, (0.3, 0.6), (), "none"),
        (0.45, None, (), "unknown"),
    ],
)
def test_the_cost_to_one_of_four_members_with_half_of_the_data(share, interval, findings, cost):
    odd = member(300, share=share, interval=interval, findings=findings, notes=(NOTE,))
    first, *others = with_shift_costs([odd, *[member(100)] * 3])
    assert first.notes[0].observations[-1].parameters == {"cost": cost}
    assert others == [member(100)] * 3
