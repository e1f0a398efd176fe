import signal

import pytest


@pytest.fixture(autouse=True)
def mindspore_as_the_trainer_sets_it():
    """These tests train in pytest's own process, which saves importing MindSpore for each."""
    import mindspore as ms

    ms.runtime.launch_blocking()
    handler = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, handler)
