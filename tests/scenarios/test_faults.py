"""The short form of `make faults`."""

import pytest

from tests.scenarios import faults


@pytest.mark.parametrize("seed", range(1))  # `make faults` has many
def test_no_fault_loses_a_url_spoils_a_body_or_condemns_a_good_url(tmp_path, seed):
    endings = faults.ENDINGS[seed::3]
    injected, _ = faults.run(tmp_path, seed, endings)
    assert {"reset", "stall", "truncation", "TLS cut", "503"} < injected.keys()
    assert len(injected) == 5 + len(endings)
