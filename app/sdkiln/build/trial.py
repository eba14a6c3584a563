"""Proves a new environment by building one small engine with it."""

from sdkiln.build.cache_limit import using_cache
from sdkiln.build.options import ExportOptions
from sdkiln.build.plan import plan_export
from sdkiln.build.task_runner import TaskRunner
from sdkiln.build.tasks import EnginePlan, Tasks
from sdkiln.environments.toolchain import Toolchain
from sdkiln.jobs.session import Session
from sdkiln.jobs.view import Step
from sdkiln.models.opening import PRACTICE
from sdkiln.system.paths import remove_tree
from sdkiln_backends.protocol.host import Host


def trial_build(session: Session, step: Step, target: str, host: Host, toolchain: Toolchain) -> None:
    """Builds one engine of the practice model, never from the cache, since this environment must do the work."""
    tasks = Tasks(*plan_export(PRACTICE, ExportOptions(target), host, toolchain=toolchain))
    # A compiler that traces for itself is slow on any convolution, so it is given the text encoder.
    engine = EnginePlan(tasks.networks[-1 if tasks.needs_graphs else 0], tasks.plan.recipe.precision)
    session.plan([tasks.graphs([engine]).step, step] if tasks.needs_graphs else [step])
    remove_tree(toolchain.folder / "proof")  # left by a trial that failed
    (folder := toolchain.folder / "proof" / "files").mkdir(parents=True)
    with using_cache():
        task = TaskRunner(session, tasks).engine_task(engine, [engine])
        session.run(step, task.request, task.answer, folder, task.launch)
    session.end_worker()  # Windows cannot move or delete the files that it has loaded
    remove_tree(folder.parent)
