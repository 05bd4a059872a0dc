import pytest
import torch

import ftn_platform as ftn
from ftn_platform.methods import METHODS
from ftn_platform.tasks import Denoise, Style, SuperResolution
from ftn_platform.training.learner import Objective

CASES = [(Denoise(), "adafm-net", method) for method in METHODS.entries] + [
    (SuperResolution(vgg_stages=2, discriminator_width=4), "cfsnet-30", "ftn"),
    (Style(styles=("sample:ihc.png", "sample:gravel.png"), style_size=32, vgg_stages=2), "transform-net", "ftn"),
]


@pytest.mark.parametrize(("task", "network", "method"), CASES, ids=[f"{case[0].name}-{case[2]}" for case in CASES])
def test_every_method_and_loss_traces_as_one_graph_for_any_alpha(request, disturb, task, network, method):
    if network != "adafm-net":
        request.getfixturevalue("vgg")
    dial = disturb(ftn.attach(ftn.build_network(network, channels=4, blocks=1), METHODS.resolve({"name": method})))
    objective, graphs = Objective(dial, task.criterion(task.levels), torch.bfloat16, torch.channels_last), []
    torch.compiler.reset()
    compiled = torch.compile(objective, fullgraph=True, backend=lambda graph, inputs: graphs.append(graph) or graph)
    clean = torch.rand(2, 3, 16, 16)
    degraded = task.degrade(clean, task.levels[0], torch.Generator())
    for alpha in map(torch.tensor, (0.2, 0.9)):
        torch.testing.assert_close(compiled(degraded, clean, alpha, alpha), objective(degraded, clean, alpha, alpha))
    assert len(graphs) == 1
