import numpy as np
import pytest

import tensorglass as tg

torch = pytest.importorskip("torch")
pytest.importorskip("torchao")
pytest.importorskip("torch.ao.quantization.fx._decomposed")

from support.torch_programs import check  # noqa: E402
from torchao.quantization.pt2e import quantize_pt2e  # noqa: E402
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86  # noqa: E402

from tensorglass.engine.inspection import inspect  # noqa: E402

nn, ops = torch.nn, torch.ops.quantized_decomposed
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


def quantized(module, x, **options):
    quantizer = x86.X86InductorQuantizer().set_global(x86.get_default_x86_inductor_quantization_config(**options))
    prepared = quantize_pt2e.prepare_pt2e(torch.export.export(module.eval(), (x,)).module(), quantizer)
    prepared(x)
    return quantize_pt2e.convert_pt2e(prepared)


def test_operators_give_pytorchs_codes():
    def function(x, scales, zeros):
        scale, zero = ops.choose_qparams.tensor(x, 0, 127, 1e-7, torch.uint8)
        whole = ops.quantize_per_tensor.tensor(x, scale, zero, 0, 127, torch.uint8)
        channels = ops.quantize_per_channel(x, scales, zeros, 0, -7, 7, torch.int8)
        return (
            whole,
            ops.dequantize_per_tensor.tensor(whole, scale, zero, 0, 127, torch.uint8),
            ops.dequantize_per_channel(channels, scales, zeros, 0, -7, 7, torch.int8),
            ops.choose_qparams_symmetric.tensor(x, -127, 127, 1e-7, torch.int8)[0],
            ops.choose_qparams_per_token_asymmetric(x, torch.int8),
        )

    torch.manual_seed(0)
    check(function, torch.randn(3, 8), torch.tensor([0.1, 0.2, 0.3]), torch.tensor([0, 1, -2]))


@pytest.mark.parametrize("dynamic", [False, True])
def test_products_run_on_integers(dynamic):
    torch.manual_seed(0)
    front = [] if dynamic else [nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()]
    x = torch.randn(2, 16, 4, 4)
    module = quantized(nn.Sequential(*front, nn.Flatten(), nn.Linear(256, 32)), x, is_dynamic=dynamic)
    program = torch.export.export(module, (x,))
    assert inspect(program, stage="fused").stage_text.count("widens=True") == 2 - dynamic
    model = tg.compile(program)
    (got,) = model.run({model.inputs[0].name: x.numpy()}).values()
    expected = module(x).detach().numpy()
    assert np.linalg.norm(got - expected) < 2e-3 * np.linalg.norm(expected)
