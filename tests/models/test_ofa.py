import itertools
import json
import random

import numpy as np
import pytest
import torch

from edgewright.export.subnets import blocks, ladder, subnet
from edgewright.export.targets.profiles import find_target
from edgewright.models import architecture
from edgewright.models.loading import load_checkpoint
from edgewright.models.parts.layers import elastic
from edgewright.models.parts.layers.subnet import Subnet
from edgewright.runtime import InputError
from edgewright.verify.progress import silent

MIXED = "ofa_3356_743353_53763436_3373_767654"


def count(network):
    return sum(p.numel() for p in network.parameters())


@pytest.fixture(scope="module")
def upstream():
    """The authors' elastic network, with no weight left at a value that would hide a mistake."""
    networks = pytest.importorskip("ofa.imagenet_classification.elastic_nn.networks")
    torch.manual_seed(0)
    network = networks.OFAMobileNetV3(ks_list=[3, 5, 7], expand_ratio_list=[3, 4, 6], depth_list=[2, 3, 4]).eval()
    for name, value in network.state_dict().items():
        if value.is_floating_point():
            value += (torch.rand_like(value) - 0.5) * (0.4 if value.ndim < 3 or "depth_conv" in name else 0)
    stages = Subnet.named(MIXED).stages
    kernels, expansions = zip(*(choice for stage in stages for choice in (*stage, (3, 3), (3, 3))[:4]))
    network.set_active_subnet(list(kernels), list(expansions), list(map(len, stages)))
    return network


@pytest.fixture
def specialised(upstream, tmp_path):
    static = upstream.get_active_subnet()
    (tmp_path / "net.config").write_text(json.dumps(static.config))
    torch.save({"state_dict": static.state_dict()}, tmp_path / "init", _use_new_zipfile_serialization=False)
    return tmp_path


def gives_upstreams_maps(backbone, upstream):
    pixels, found = torch.randn(1, 3, 64, 96), []
    hook = upstream.final_expand_layer.register_forward_pre_hook(lambda _, inputs: found.append(inputs[0]))
    upstream(pixels), hook.remove()
    return (backbone(pixels)[-1] - found[0]).abs().max() < 1e-5 * found[0].abs().max()


def test_the_elastic_network_and_its_subnets_are_upstreams(upstream, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.hub, "get_dir", lambda: str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", None)
    path = tmp_path / "checkpoints/ofa_mbv3_d234_e346_k357_w1.0"
    path.parent.mkdir()
    torch.save({"state_dict": upstream.state_dict()}, path)
    network = elastic.read(path).eval()
    classifier = (upstream.final_expand_layer, upstream.feature_mix_layer, upstream.classifier)
    assert count(network) == count(upstream) - sum(map(count, classifier))
    assert gives_upstreams_maps(lambda x: network(x, Subnet.named(MIXED)), upstream)
    assert gives_upstreams_maps(architecture.build(f"edge-{MIXED}", 1, pretrained=True).backbone.eval(), upstream)
    network(torch.randn(1, 3, 32, 32), Subnet.named(MIXED))[-1].sum().backward()
    assert network.to3[0].grad.any() and network.to5[3].grad is None


def test_a_specialised_subnet_becomes_a_checkpoint_to_train(upstream, specialised):
    output = specialised / "start.safetensors"
    assert subnet("edge", weights=specialised, output=output, classes=2).arch == f"edge-{MIXED}"
    assert gives_upstreams_maps(load_checkpoint(output)[1].backbone, upstream)
    with pytest.raises(InputError, match="must be a new"):
        subnet("edge", weights=specialised, output=output)
    config = specialised / "net.config"
    config.write_text(config.read_text().replace('"relu"', '"relu6"'))
    with pytest.raises(InputError, match=r"net\.config: not a subnet.*activations"):
        elastic.read(specialised)


def test_the_published_count():
    with torch.device("meta"):
        backbone = Subnet.named("ofa_w12_335433_54543653_76563354_36567634_36365633").backbone()
    # ofa-595M, with its classifier.
    assert round((count(backbone) + 192 * 1152 + 2 * 1152 + 1152 * 1536 + 1537 * 1000) / 1e6, 1) == 9.1


@pytest.mark.parametrize("name", ["ofa_33", "ofa_3333_3333_3333_3333_3335", "ofa_w13", f"{MIXED}_3333"])
def test_a_wrong_name_is_explained(name):
    with pytest.raises(InputError, match="is no subnet"):
        architecture.full_name(f"edge-{name}")


def test_the_graphs_that_are_timed_do_the_work_of_the_blocks():
    costs = blocks.measure(1.0, (64, 32), find_target("onnxruntime"), "onnxruntime", 1, silent)
    # The fourth stage's later blocks: 112 wide, on 4 by 2 cells, with 112 channels inside squeeze and excitation.
    assert costs[3][1][5, 4][1] == 8 * 448 * (112 + 25 + 112) + 2 * 448 * 112


def random_costs(stages):
    draw = random.Random(0).uniform
    return [
        tuple(
            {(k, e): (draw(0.5, 1.5) * e * (20 + k * k) / 100, e * (20 + k * k)) for k, e in blocks.OPTIONS}
            for _ in "ab"
        )
        for _ in range(stages)
    ]


def test_the_ladder_holds_the_best_subnet_of_each_budget():
    costs = random_costs(2)
    every = []
    for first, later in costs:
        rests = (rest for depth in (1, 2, 3) for rest in itertools.product(later.values(), repeat=depth))
        rows = [np.array([head, *rest]) for rest in rests for head in first.values()]
        every.append(np.unique([(row[:, 0].sum(), np.sqrt(row[:, 1]).sum()) for row in rows], axis=0))
    times, worths = (every[0][:, None, column] + every[1][:, column] for column in (0, 1))
    rungs = ladder.ladder(costs)
    for budget in (5, 9, 15, 99):
        assert max(r.worth for r in rungs if r.ms <= budget) == pytest.approx(worths[times <= budget].max())


@pytest.mark.parametrize("budget", [30, 50, 80, 1000])
def test_the_choice_is_one_that_was_timed_within_the_budget(budget):
    rungs, timed = ladder.ladder(random_costs(3)), {}

    def truth(rung):
        return timed.setdefault(rung, 10 + 1.5 * rung.ms + 0.02 * rung.ms**2)

    rung, ms = ladder.climb(rungs, budget, truth(rungs[0]), truth)
    assert timed[rung] == ms <= budget and (ms > 0.93 * budget or rung is rungs[-1])
