"""Job folders with chosen contents, and what a saved bundle holds."""

import io
import zipfile

from sdkiln.jobs.job import create_job
from sdkiln.jobs.journal import Journal
from sdkiln.jobs.supervision.limits import Limits
from sdkiln.jobs.supervision.sample import Sample
from sdkiln.jobs.supervision.watchdog import Verdict
from sdkiln.jobs.view import Result, Step
from sdkiln_backends.protocol.findings import Finding

GPU_FULL = Finding("gpu-memory-full", "device-memory", "The GPU ran out of memory", "line 1: out of memory", "Free it.")
ROOMY = {"memory_total": 8 << 30, "memory_available": 4 << 30}


def written_job(work=None, title="Export", finding=GPU_FULL, log="out of memory\n", label="", limits=None, **sample):
    """With no finding, its journal just stops."""
    job = create_job("export", title, limits or Limits(), work or {})
    job.logs.mkdir()
    job.log("build").write_text(log, "utf-8")
    write = Journal(job.journal).write
    write("queued", version=1)
    write("started")
    write("plan", steps=[Step("build", "Build the UNet", 10, "build")])
    write("step-started", step="build")
    write("progress", step="build", fraction=0.5, label=label)
    for second in (1, 2, 3):
        taken = Sample(clock=second, memory=second << 28, **ROOMY | sample)
        write("sample", step="build", sample=taken, verdict=Verdict("working", "Working."), asking=False)
    if finding:
        write("step-ended", step="build", state="failed", seconds=3, peak=3 << 28)
        write("finding", finding=finding)
        write("ended", state="failed", result=Result())
    return job


def members(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def write_zip(path, files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return path
