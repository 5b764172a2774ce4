import pytest

torch = pytest.importorskip("torch")

from support.torch_programs import check  # noqa: E402

nn, F = torch.nn, torch.nn.functional
torch.manual_seed(0)
r = torch.randn


def seasoned(norm):
    for tensor in norm.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 2)
    return norm


attention = F.scaled_dot_product_attention
CASES = {
    "conv": (nn.Conv2d(4, 6, 3, 2, 1, 2, 2), r(2, 4, 9, 8)),
    "conv same, no batch": (nn.Conv1d(3, 2, 4, padding="same"), r(3, 9)),
    "conv3d": (nn.Conv3d(2, 2, 2, bias=False), r(1, 2, 3, 4, 5)),
    "deconv": (nn.ConvTranspose2d(4, 6, 3, 2, (1, 0), 1, 2), r(1, 4, 5, 4)),
    "max pool": (nn.MaxPool2d(3, 2, 1, ceil_mode=True, return_indices=True), r(2, 3, 8, 7)),
    "max pool 1d": (nn.MaxPool1d(2, dilation=2), r(3, 9)),
    "average pool": (nn.AvgPool2d(3, 2, 1, ceil_mode=True), r(1, 2, 8, 7)),
    "average of the inside": (nn.AvgPool3d(3, 1, 1, count_include_pad=False), r(1, 2, 4, 3, 5)),
    "divisor": (nn.AvgPool2d(2, ceil_mode=True, divisor_override=3), r(2, 5, 5)),
    "adaptive": (lambda x: [F.adaptive_avg_pool2d(x, size) for size in (1, (3, 5), (4, 9), (5, 7))], r(2, 3, 8, 5)),
    "adaptive max": (lambda x: [F.adaptive_max_pool2d(x, size, True) for size in (1, 2, (3, 4))], r(2, 3, 8, 6)),
    "batch norm": (seasoned(nn.BatchNorm2d(3)), r(2, 3, 4, 5)),
    "batch statistics": (nn.BatchNorm1d(3, track_running_stats=False), r(5, 3)),
    "layer norm": (seasoned(nn.LayerNorm((4, 5))), r(3, 4, 5)),
    "group norm": (seasoned(nn.GroupNorm(2, 4)), r(2, 4, 5)),
    "instance norm": (seasoned(nn.InstanceNorm2d(3, affine=True)), r(2, 3, 4, 5)),
    "rms norm": (seasoned(nn.RMSNorm(5)), r(3, 5)),
    "softmax": (lambda x: (x.softmax(0), x.log_softmax(-1, torch.float64)), r(3, 4)),
    "products": (lambda a, b, c: (torch.addmm(c, a, b, beta=2, alpha=3), a @ b[:, 0]), r(3, 4), r(4, 5), r(5)),
    "einsum": (lambda a, b: torch.einsum("bij,jk->bki", a, b), r(2, 3, 4), r(4, 5)),
    "embedding": (nn.Embedding(7, 3), torch.tensor([[0, 6, 2]])),
    "causal": (lambda q, k: attention(q, k, k, is_causal=True), r(2, 3, 4), r(2, 5, 4)),
    "grouped": (lambda q, k: attention(q, k, k, enable_gqa=True, scale=0.3), r(2, 4, 3, 8), r(2, 2, 5, 8)),
    "blind row": (lambda q, m: attention(q, q, q, m), r(2, 2, 2, 3, 4), torch.ones(2, 1, 1, 3, 3).tril(-1) > 0),
    "bias": (lambda q, m: attention(q, q, q, m), r(2, 2, 3, 4), r(3, 3)),
    "encoder": (nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), r(2, 3, 8)),
    "views": (lambda x: (x.flatten(1).T, x.unflatten(2, (2, -1)).mT, x[:, None, -1, 1::2].squeeze()), r(2, 3, 4)),
    "splits": (lambda x: (x.split(2, 1), x.chunk(3, 2), x.unbind(), x.split([1, 3], -1)), r(2, 3, 4)),
    "joins": (lambda x: (torch.cat([x, x.long(), torch.zeros(0)], 1), torch.stack([x, x], -1)), r(2, 3)),
    "strided": (lambda x: (x.as_strided((2, 3), (1, 2), 1), x.view(torch.int32), x.expand(2, -1, -1)), r(3, 4)),
    "narrow floats": (lambda x: (x.half() * 0.1, x.bfloat16() == 0.1, x.to(torch.int8)), torch.tensor([0.1, 3, -2.5])),
}
RECURRENT = {
    "lstm": nn.LSTM(3, 4, 2, bidirectional=True, batch_first=True),
    "projected": nn.LSTM(3, 4, proj_size=2, bias=False),
    "gru": nn.GRU(3, 4, 2),
    "plain": nn.RNN(3, 4, nonlinearity="relu", bidirectional=True),
}


@pytest.mark.parametrize("core", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", CASES)
def test_layer_matches_eager_mode(name, core):
    check(*CASES[name], core=core)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", RECURRENT)
def test_recurrent_layer_matches_eager_mode(name):
    check(RECURRENT[name], r(2, 5, 3))
