"""PyTorch's own transformer layers, and mixtures of experts."""

import warnings

import pytest

torch = pytest.importorskip("torch")

from support.torch_programs import check  # noqa: E402

from tensorglass.api.torch_backend import backend  # noqa: E402

nn, close = torch.nn, torch.testing.assert_close
pytestmark = pytest.mark.slow
PADDING = torch.arange(5) >= torch.tensor([[5], [3]])
CAUSAL = torch.ones(5, 5, dtype=torch.bool).triu(1)


@pytest.fixture(autouse=True)
def nothing_is_left_to_pytorch():
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("error", "tensorglass")
        yield


@pytest.mark.parametrize(
    ("settings", "masks"),
    [
        ({}, {}),
        ({"norm_first": True, "activation": "gelu"}, {"mask": CAUSAL}),
        ({}, {"src_key_padding_mask": PADDING}),
        ({}, {"mask": CAUSAL, "src_key_padding_mask": PADDING}),
    ],
)
def test_encoder(settings, masks):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **settings)
    module, x = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False).eval(), torch.randn(2, 5, 8)
    close(torch.compile(module, backend=backend)(x, **masks), module(x, **masks))


@pytest.mark.parametrize("options", [{}, {"key_padding_mask": PADDING, "average_attn_weights": False}])
def test_attention(options):
    module, x = nn.MultiheadAttention(8, 2, batch_first=True).eval(), torch.randn(2, 5, 8)
    close(torch.compile(module, backend=backend)(x, x, x, **options), module(x, x, x, **options))


class Experts(nn.Module):
    def __init__(self, implementation):
        super().__init__()
        transformers = pytest.importorskip("transformers")
        sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 2}
        config = transformers.MixtralConfig(
            **sizes, vocab_size=32, num_hidden_layers=1, initializer_range=0.3, experts_implementation=implementation
        )
        self.model = transformers.MixtralModel(config).eval()

    def forward(self, ids):
        return self.model(ids, use_cache=False).last_hidden_state


@pytest.mark.parametrize("implementation", ["grouped_mm", "batched_mm"])
def test_exported_experts_follow_each_calls_routing(implementation):
    ids, *others = torch.randint(32, (1, 6)), torch.randint(32, (1, 19)), torch.full((1, 3), 7)
    dynamic = ({1: torch.export.Dim.DYNAMIC},)
    check(Experts(implementation), ids, dynamic=dynamic, also=[(x,) for x in others], native=True, atol=1e-4)


def test_compiled_experts():
    module = Experts("grouped_mm")
    ours = torch.compile(module, backend=backend)
    for ids in (torch.randint(32, (2, 6)), torch.full((2, 6), 7)):
        close(ours(ids), module(ids), rtol=1e-4, atol=1e-4)
