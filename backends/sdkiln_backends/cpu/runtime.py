"""Runs engines with ONNX Runtime."""

from pathlib import Path
from typing import Any

import onnxruntime

from ..protocol.backend import Arrays, Runtime
from ..protocol.findings import explain_exception, failure
from ..protocol.host import CPU_DEVICE
from ..protocol.manifest import Component


class CpuRuntime(Runtime):
    device = CPU_DEVICE

    def __init__(self, export: Path) -> None:
        onnxruntime.disable_telemetry_events()
        self._export = export
        self._sessions: dict[str, tuple[Component, Any]] = {}

    def run(self, component: Component, inputs: Arrays) -> Arrays:
        names = [output.name for output in component.outputs]
        try:
            return dict(zip(names, self._session(component).run(names, dict(inputs)), strict=True))
        except Exception as error:  # ONNX Runtime's errors share no base class
            if "Failed to allocate" in str(error):
                raise MemoryError(str(error)) from error
            if explain_exception(error).category != "unknown":
                raise
            title = f"The engine of the {component.title} does not run"
            raise failure("engine-run-failed", "engine-mismatch", title, str(error), "Export it again.") from error

    def close(self) -> None:
        self._sessions.clear()

    def _session(self, component: Component) -> Any:
        """Loads the component's session. One is kept for each role, so further sizes cost no further memory."""
        if component.role not in self._sessions or self._sessions[component.role][0] != component:
            self._sessions.pop(component.role, None)
            options = onnxruntime.SessionOptions()
            options.enable_cpu_mem_arena = False  # each session's arena would keep its peak for good
            options.enable_mem_pattern = False
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
            session = onnxruntime.InferenceSession(self._export / component.engine, options, ["CPUExecutionProvider"])
            self._sessions[component.role] = component, session
        return self._sessions[component.role][1]
