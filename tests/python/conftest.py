import os
import re

import numpy as np
import pytest
import torch

import matlane

torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch):
    for name in list(os.environ):
        if re.match("MATLANE_(SERVER|TOKEN|TLS|CLIENT|RETRY|ALLOW)", name):
            monkeypatch.delenv(name)


@pytest.fixture
def ml(address):
    with matlane.connect(address, timeout=60) as client:
        yield client


@pytest.fixture
def random():
    torch.manual_seed(0)
    return np.random.default_rng(0)
