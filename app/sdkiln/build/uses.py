"""Where an engine will be used settles its runtime, so that nothing is built twice."""

from dataclasses import replace

from sdkiln.build.recipe import AUTO, ExportOptions
from sdkiln.environments.store import toolchains_for
from sdkiln.environments.targets import backends
from sdkiln.frontends.comfyui import STOCK_LOADER, find_comfyui
from sdkiln.frontends.loader_node import NODE_BACKEND
from sdkiln.frontends.stock_loader import STOCK_BACKEND, same_release, tensorrt_in, their_tensorrt
from sdkiln.machine.detect import with_device
from sdkiln_backends.protocol.findings import Finding, KilnError, failure, install_advice
from sdkiln_backends.protocol.host import Host

USE_BACKENDS = {"comfyui": NODE_BACKEND, "comfyui-stock": STOCK_BACKEND}
PRACTICE_NOT_FOR_COMFYUI = Finding(
    "use-mismatch",
    "configuration",
    "ComfyUI cannot load the practice model",
    "Its text encoder and VAE are of no real kind.",
    "Export an SD 1.5 or SDXL checkpoint.",
)
_LOADERS = {"comfyui": "SD Kiln's node for ComfyUI", "comfyui-stock": f"{STOCK_LOADER}'s loader"}


def options_for_use(options: ExportOptions, host: Host) -> ExportOptions:
    if not (backend := USE_BACKENDS.get(options.use)):
        return options
    host = with_device(host, options.device)
    name, colon, architecture = options.target.strip().lower().partition(":")
    name = name.replace("_", "-")
    if name not in (AUTO, "tensorrt", backend):
        raise _other_runtime(options, name)
    options = replace(options, target=f"{backend}{colon}{architecture}")
    if backend == STOCK_BACKEND:
        return _in_matching_environment(options, host)
    if name != backend and not architecture and host.gpu and not backends()[backend].preference(host):
        title = f"NVIDIA does not list {host.gpu.name} for TensorRT-RTX, which {_LOADERS[options.use]} loads"
        fix = f"Install {STOCK_LOADER} in ComfyUI, and export with --for comfyui-stock."
        raise failure("gpu-unlisted", "unsupported-hardware", title, fix=fix)
    return options


def _other_runtime(options: ExportOptions, name: str) -> KilnError:
    title = f"{_LOADERS[options.use]} cannot load an engine for {name!r:.40}"
    suited = next((use for use, backend in USE_BACKENDS.items() if backend == name), "sdkiln")
    evidence = f"It loads {backends()[USE_BACKENDS[options.use]].title} engines."
    return failure("use-mismatch", "configuration", title, evidence, f"Leave out --target, or give --for {suited}.")


def _in_matching_environment(options: ExportOptions, host: Host) -> ExportOptions:
    """An engine loads only in the release that built it. An environment that the user names is taken as it is."""
    if not host.gpu:
        title = "An engine for the stock loader has to be built on the GPU that will run it"
        fix = "Build it on that machine, or export with --for comfyui, which builds anywhere."
        raise failure("gpu-missing", "unsupported-hardware", title, host.no_gpu_reason, fix)
    if options.environment or options.python:
        return options
    comfyui = find_comfyui(options.comfyui)
    if not (theirs := their_tensorrt(comfyui)):
        title = "The release of TensorRT in ComfyUI could not be read"
        evidence = f"No Python environment was found in or beside {comfyui.folder}."
        fix = f"Install that release with `sdkiln env install {STOCK_BACKEND} --version V`, and name it with --env."
        raise failure("comfyui-python-unknown", "configuration", title, evidence, fix)
    release, cuda = theirs
    for toolchain in toolchains_for(STOCK_BACKEND):
        if (ours := tensorrt_in(toolchain.seen_from(host).packages)) and same_release(ours[0], release):
            return replace(options, environment=toolchain.name)
    title = f"ComfyUI has TensorRT {release}, and SD Kiln does not yet"
    evidence = "An engine loads only in the release that built it. ComfyUI's own Python is left as it is."
    fix = install_advice(f"{STOCK_BACKEND}-{release}-cu{cuda or host.wheel_cuda}")
    raise failure("tensorrt-missing", "missing-dependency", title, evidence, fix)
