"""Today's coordinator and members send what release 0.1.0's did."""

import numpy as np
import pytest
from safetensors.numpy import load_file

from fedtally.client.app import client_app, simulated_site
from fedtally.common.data.listing import list_sites
from fedtally.deploy.simulation.inline import run_inline
from fedtally.server.run.setup import RunOptions, open_job
from tests.compat.frozen import RELEASE, read_json

INPUTS = RELEASE / "inputs/features"


@pytest.fixture(scope="module")
def rerun(tmp_path_factory):
    """The recorded run made again: its folder, and each request to `ash` with its reply."""
    exchanges = []

    def members(message, context):
        site = simulated_site(job, context)
        reply = client_app(lambda _: site)(message, context)
        if site.name == "ash":
            exchanges.append({"request": message, "reply": reply})
        return reply

    out, sites = tmp_path_factory.mktemp("messages"), list_sites(INPUTS / "sites")
    options = RunOptions(out, {"training.rounds": 2, "training.weights": "dynamic"})
    with open_job(INPUTS / "study", list(sites), options, sites) as job:
        run_inline(job, members)
    return out, exchanges


@pytest.mark.parametrize("side", ["request", "reply"])
def test_every_message_has_the_recorded_type_body_terms_and_arrays(rerun, side):
    recorded = read_json(RELEASE / "messages/ash.json")
    arrays = load_file(RELEASE / "messages/ash.safetensors")
    for number, (exchange, expected) in enumerate(zip(rerun[1], recorded, strict=True)):
        message = exchange[side]
        assert message.metadata.message_type == expected["type"]
        configs = {key: dict(record) for key, record in message.content.config_records.items()}
        if side == "reply":  # 0.1.0's coordinator passes over a record that it doesn't know
            configs.pop("data", None)
        assert configs == expected[side]["config"]
        records = message.content.array_records
        assert {key: list(records[key]) for key in records} == expected[side]["arrays"]
        for key, record in records.items():
            for name, array in record.items():
                stored = arrays[f"{number}/{side}/{key}/{name}"]
                assert (array.numpy().shape, array.numpy().dtype) == (stored.shape, stored.dtype)
                if not expected["type"].startswith("evaluate"):  # the student's Adam is chaotic
                    np.testing.assert_allclose(array.numpy(), stored, atol=2e-4)


def test_a_receipt_has_the_recorded_terms(rerun):
    def terms(path):
        return [entry["sent"] | {"sha256": None} for entry in read_json(path)["entries"]]

    assert terms(rerun[0] / "members/ash/receipt.json") == terms(RELEASE / "messages/receipt.json")
