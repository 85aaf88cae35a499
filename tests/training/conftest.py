import pytest

from tests.training.project import write_config


@pytest.fixture
def train(cli):
    """`train(sgd, *arguments, network=...)` writes job.cntk, runs it, and checks its exit status."""

    def run(sgd, *arguments, status=0, **config):
        write_config(sgd, **config)
        outcome = cli("configFile=job.cntk", *arguments)
        assert outcome.status == status, outcome.log
        return outcome.log

    return run
