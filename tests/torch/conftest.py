"""A test that takes `rank` runs in every process of a group, once on the CPU and once on a GPU.

Such tests share their processes. One that harms them asks for its own with
`@pytest.mark.own_ranks(...)`, whose arguments go to `Ranks`.
"""

import inspect
from collections.abc import Iterator

import pytest
from torch_ranks import Ranks, torch


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "own_ranks: runs in processes of its own")
    config.addinivalue_line("markers", "only_on(device): runs on 'cpu' or on 'cuda' alone")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "rank" in metafunc.fixturenames:
        only = metafunc.definition.get_closest_marker("only_on")
        metafunc.parametrize("rank", only.args if only else ["cpu", "cuda"], indirect=True)


@pytest.fixture(scope="session")
def shared_ranks() -> Iterator[dict[str, Ranks]]:
    by_device = {device: Ranks(device) for device in ["cpu", "cuda"]}
    yield by_device
    for ranks in by_device.values():
        ranks.stop()


@pytest.fixture
def rank(request: pytest.FixtureRequest, shared_ranks: dict[str, Ranks]) -> Iterator[Ranks]:
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    if own := request.node.get_closest_marker("own_ranks"):
        ranks = Ranks(request.param, **own.kwargs)
        yield ranks
        ranks.stop()
    else:
        yield shared_ranks[request.param]


def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    ranks = pyfuncitem.funcargs.get("rank")
    if not isinstance(ranks, Ranks):
        return None
    names = inspect.signature(pyfuncitem.obj).parameters.keys() - {"rank"}
    if failure := ranks.run(pyfuncitem.obj, {name: pyfuncitem.funcargs[name] for name in names}):
        pytest.fail(failure, pytrace=False)
    return True
