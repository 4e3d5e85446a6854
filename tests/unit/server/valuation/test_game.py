import numpy as np

from fedtally.server.valuation.game import all_coalitions, cached, subgame
from tests.support.games import table_game


def test_coalitions_are_numbered_by_their_bits():
    assert all_coalitions(2).tolist() == [[0, 0], [1, 0], [0, 1], [1, 1]]


def test_a_subgame_is_played_among_one_coalitions_members():
    game = subgame(table_game(range(8)), np.array([True, False, True]))
    assert game(all_coalitions(2)).tolist() == [0, 0b001, 0b100, 0b101]


def test_a_cached_game_scores_no_coalition_twice():
    scored = []

    def bitmasks(coalitions):
        worths = table_game(range(4))(coalitions)
        scored.extend(worths)
        return worths

    game = cached(bitmasks)
    assert game(all_coalitions(2)[[1, 3, 1]]).tolist() == [1, 3, 1]
    assert game(all_coalitions(2)).tolist() == [0, 1, 2, 3]
    assert sorted(scored) == [0, 1, 2, 3]
