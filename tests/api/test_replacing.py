"""`replace_onnxruntime` and `tensorglass exec`, each in a process of its own."""

import importlib.util

import pytest
from support.command_line import save_dense_model, tensorglass
from support.without_onnxruntime import python

needs_the_real_one = pytest.mark.skipif(not importlib.util.find_spec("onnxruntime"), reason="it is not installed")

SCRIPT = """
import importlib.metadata, importlib.util, multiprocessing, sys

def failure():
    assert importlib.util.find_spec("onnxruntime") and importlib.metadata.version("onnxruntime") > "1.2"
    import onnxruntime
    onnxruntime.InferenceSession("m.onnx").run(None, {"x": [[1]]})

if __name__ == "__main__":
    import onnxruntime, tensorglass
    from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
    assert onnxruntime.InferenceSession is tensorglass.InferenceSession
    assert onnxruntime.__version__ == importlib.metadata.version("onnxruntime")
    assert onnxruntime.capi._pybind_state.OrtValue is tensorglass.OrtValue
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            pool.apply(failure)
        except InvalidArgument as error:
            print(isinstance(error, tensorglass.InputError), sys.argv)
    sys.exit(7)
"""


@pytest.mark.parametrize("is_installed", [pytest.param(True, marks=pytest.mark.slow), False])
def test_a_script_and_its_workers_get_tensorglass(is_installed, tmp_path):
    save_dense_model(tmp_path / "m.onnx")
    (tmp_path / "s.py").write_text(SCRIPT)
    result = python("-m", "tensorglass", "exec", "s.py", "--help", folder=tmp_path, is_installed=is_installed, status=7)
    assert (result.stdout, result.stderr) == ("True ['s.py', '--help']\n", "")


def test_a_script_that_is_missing_or_fails(tmp_path):
    assert "does not exist" in tensorglass("exec", tmp_path / "s.py", status=2).stderr
    (tmp_path / "s.py").write_text("import onnxruntime\nonnxruntime.SparseTensor")
    stderr = python("-m", "tensorglass", "exec", "s.py", folder=tmp_path, status=1).stderr
    assert '"s.py", line 2' in stderr and "tensorglass's onnxruntime has no 'SparseTensor'" in stderr


@pytest.mark.slow
def test_what_needs_the_real_one_says_that_it_is_missing(tmp_path):
    save_dense_model(tmp_path / "m.onnx")
    program = """if True:
        import numpy, pytest, tensorglass as tg
        tg.replace_onnxruntime()
        from onnxruntime.transformers.io_binding_helper import TypeHelper
        assert TypeHelper.ort_type_to_numpy_type("tensor(double)") is numpy.float64
        with pytest.raises(ImportError, match="use tensorglass.quantize_model"):
            import onnxruntime.quantization
        with pytest.raises(tg.InputError, match="needs ONNX Runtime"):
            tg.compile("m.onnx", delegate="cuda")
        with pytest.raises(tg.Error, match="pip install"):
            tg.verify("m.onnx", engine="onnxruntime")
    """
    python("-c", program, folder=tmp_path, is_installed=False)


@needs_the_real_one
@pytest.mark.parametrize("before", ["", "import onnxruntime"])
def test_our_own_code_gets_the_real_one(before, tmp_path):
    program = f"""if True:
        {before}
        import tensorglass as tg
        from tensorglass.children import Child
        from tensorglass.targets import real_runtime
        tg.replace_onnxruntime()
        import onnxruntime as stand_in
        tg.replace_onnxruntime()
        assert real_runtime.load().get_build_info().startswith("ORT")
        assert real_runtime.find().origin == real_runtime.load().__file__
        with Child("onnxruntime", name="it", error=tg.Error) as child:
            assert child.call("get_build_info").startswith("ORT")
        import onnxruntime.capi
        assert onnxruntime is stand_in and onnxruntime.capi.InferenceSession is tg.InferenceSession
    """
    assert python("-c", program, folder=tmp_path).stderr.count("was imported already") == bool(before)


@pytest.mark.slow
@needs_the_real_one
def test_the_real_ones_quantizer_calibrates_on_our_sessions(tmp_path):
    save_dense_model(tmp_path / "m.onnx")
    program = """if True:
        import numpy, tensorglass as tg
        tg.replace_onnxruntime()
        from onnxruntime.quantization import CalibrationDataReader, quantize_static
        feeds = {"x": numpy.float32([range(8)])}
        class Reader(CalibrationDataReader):
            get_next = iter([feeds, None]).__next__
        quantize_static("m.onnx", "q.onnx", Reader())
        numpy.testing.assert_allclose(*(tg.compile(m).run(feeds)["y"] for m in ("m.onnx", "q.onnx")), atol=0.3)
    """
    python("-c", program, folder=tmp_path)
