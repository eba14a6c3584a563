from pathlib import Path

from tests.doubles.gpu import Settings


def test_it_passes_on_a_sound_device_and_catches_its_control(app, demo, tmp_path):
    reply = app.with_gpu(Settings())("selftest", "--out", tmp_path).ok()
    report = Path(reply.json["report"]).read_text()
    assert all(fact in report for fact in ("Result: passed", "Control: caught", "RTX 4090", "tensorrt-rtx:sm_89"))
    assert not any(private in report for private in (str(app.home), str(Path.home()), "GPU-5b1c"))
    built = [step for step in app.steps_run(reply) if step.startswith("build-")]
    assert len(built) == 4  # none from the cache, and then the control's UNet
    assert built[-1].endswith("-control")


def test_a_device_that_fails_gets_a_report_too(app, demo):
    reply = app.with_gpu(Settings(fail={"cudaStreamSynchronize": 700}))("selftest")
    report = Path(reply.json["report"]).read_text()
    assert (reply.status, reply.codes[0]) == (1, "cuda-error")
    assert all(fact in report for fact in ("Result: failed", "Control: not reached", "cudaErrorIllegalAddress"))


def test_it_needs_the_device(bare_app):
    reply = bare_app("selftest", "--target", "tensorrt-rtx:sm_89")
    assert (reply.status, reply.codes) == (2, ["gpu-missing"])
