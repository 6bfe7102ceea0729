"""Builds the shared library and the command line with make, for pip to install. The metadata is in pyproject.toml."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.build_py import build_py
from setuptools.command.install_scripts import install_scripts

BUILD = os.environ.get("BUILD", "build")


def make_target(name: str) -> str:
    path = f"{BUILD}/{name}"
    if subprocess.run(["make", "-s", path], check=False).returncode:
        raise SystemExit(f"building {path} failed; scripts/setup installs the dependencies")
    return path


class BuildWithLibrary(build_py):
    def run(self) -> None:
        super().run()
        library = make_target("libeqfind.so")
        if not self.editable_mode:
            shutil.copy(library, Path(self.build_lib, "eqfind"))


class InstallCommandLine(install_scripts):
    """Installs the native program, since a Python entry point would take longer to start than a small discovery."""

    def run(self) -> None:
        super().run()
        self.mkpath(self.install_dir)
        self.outfiles.append(shutil.copy(make_target("eqfind"), self.install_dir))


class BinaryDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True

    def has_scripts(self) -> bool:
        return True


setup(
    version=re.findall(r'#define EQF_VERSION "(.*)"', Path("include/eqfind/runtime.h").read_text())[0],
    cmdclass={"build_py": BuildWithLibrary, "install_scripts": InstallCommandLine},
    distclass=BinaryDistribution,
    scripts=[],
    options={"build": {"build_base": f"{BUILD}/python"}},
)
