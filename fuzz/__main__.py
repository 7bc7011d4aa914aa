"""Fuzz one parser with atheris: `python fuzz TARGET CORPUS_FOLDER [libFuzzer's options]`.

A target is a file here with `seeds()` and `check(data)`. The only outcomes allowed are success and an
`ObjsmithError`, within the limits on time and memory below.
"""

import contextlib
import importlib.util
import pkgutil
import sys
import warnings
from pathlib import Path

import atheris

# atheris itself keeps some memory from each run: about 5 GB over ten minutes of links.
LIMITS = ["-timeout=20", "-rss_limit_mb=8192", "-malloc_limit_mb=2048", "-max_total_time=600"]


def main() -> None:
    name, corpus, *options = sys.argv[1:]
    with atheris.instrument_imports(include=["objsmith"]):
        import objsmith

        for module in pkgutil.walk_packages(objsmith.__path__, "objsmith."):
            if not module.name.endswith("__main__"):
                importlib.import_module(module.name)
    spec = importlib.util.spec_from_file_location(f"fuzz_{name}", Path(__file__).with_name(f"{name}.py"))
    target = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(target)
    Path(corpus).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds()):
        Path(corpus, f"seed{number}").write_bytes(seed)
    warnings.simplefilter("error", RuntimeWarning)

    def check(data: bytes) -> None:
        with contextlib.suppress(objsmith.ObjsmithError):
            target.check(data)

    atheris.Setup([sys.argv[0], corpus, f"-artifact_prefix={corpus}-", *LIMITS, *options], check)
    atheris.Fuzz()


main()
