"""A Windows Python under Wine, with dbmcp installed in it from a wheel."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.programs import program

ROOT = Path(__file__).parents[2]

_PYTHON = r"C:\project\.venv\Scripts\python.exe"
_EXTRAS = "charts,files"
_FOR_TESTS = ("hypothesis", "openpyxl", "psutil", "pytest", "pytest-timeout", "pytest-xdist")
_REGISTRY = r"""REGEDIT4

[HKEY_CURRENT_USER\Software\Wine]
"Version"="win10"

; NumPy calls functions that Wine's own C library lacks.
[HKEY_CURRENT_USER\Software\Wine\AppDefaults\python.exe\DllOverrides]
"ucrtbase"="native,builtin"

; A program that crashes ends, and waits for no debugger.
[HKEY_LOCAL_MACHINE\Software\Microsoft\Windows NT\CurrentVersion\AeDebug]
"Debugger"=""
"""


class Wine:
    def __init__(self, folder):
        self._folder = folder
        self.drive = folder / "prefix/drive_c"
        self.project = self.drive / "project"
        self._variables = {
            "WINEPREFIX": str(folder / "prefix"),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe=",
            "WINEPATH": r"C:\Python311",
            "LANG": "C.UTF-8",
            "HOME": str(folder),
            "PATH": os.environ["PATH"],
        }

    def start(self):
        """Wine's services would keep the pipes of their first caller open, so that one has none."""
        (self._folder / "prefix").mkdir(parents=True, exist_ok=True)
        quiet = {"env": self._variables, "stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
        subprocess.run([program("wineserver"), "--persistent"], stderr=subprocess.DEVNULL, check=True, **quiet)
        subprocess.run([program("wine"), "wineboot"], stderr=subprocess.DEVNULL, check=True, **quiet)
        self.project.mkdir(exist_ok=True)

    def stop(self):
        """Ends every program of this prefix, and of no other."""
        for step in ("--kill", "--wait"):
            subprocess.run([program("wineserver"), step], env=self._variables)

    def run(self, *command, **variables):
        """Gives the exit status. A Windows program can use a pipe as a standard stream, but no file or terminal."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        arguments = [program("wine"), *map(str, command)]
        with subprocess.Popen(arguments, env=self._variables | variables, cwd=self.project, **pipes) as child:
            child.stdin.close()
            while output := child.stdout.read1():
                sys.stdout.buffer.write(output)
                sys.stdout.buffer.flush()
        return child.returncode

    def must(self, *command):
        if status := self.run(*command):
            raise subprocess.CalledProcessError(status, command)

    def install_python(self):
        home = self.drive / "Python311"
        if home.exists():
            return
        _must(
            program("micromamba"), "create", "-qy", "-p", home, "--platform=win-64", "-c", "conda-forge", "python=3.11"
        )
        for name in ("bin", "lib"):  # In Linux's layout. The second would hide Lib.
            shutil.rmtree(home / name, ignore_errors=True)
        (self.drive / "settings.reg").write_text(_REGISTRY)
        self.must("regedit", "/s", r"C:\settings.reg")
        self._add_random_numbers()
        self.must(r"C:\Python311\python.exe", "-m", "venv", "--without-pip", r"C:\project\.venv")

    def _add_random_numbers(self):
        """Wheels that are written in Rust need a library that Wine 8 lacks, for one function that it has elsewhere."""
        exports, empty = self._folder / "random.def", self._folder / "empty.o"
        exports.write_text("LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
        _must(program("x86_64-w64-mingw32-as"), "-o", empty, os.devnull)
        library = self.drive / "windows/system32/bcryptprimitives.dll"
        _must(program("x86_64-w64-mingw32-ld"), "--shared", "-e", "0", "-o", library, empty, exports)

    def install_dbmcp(self):
        """uv fetches the libraries from outside Wine, which is quicker. Windows' own pip makes dbmcp.exe."""
        wheel = self._build_wheel()
        packages = self.project / ".venv/Lib/site-packages"
        platform = ["--python-platform=x86_64-pc-windows-msvc", "--python-version=3.11", "--only-binary=:all:"]
        wanted = [f"dbmcp[{_EXTRAS}] @ {wheel.as_uri()}", "pip", *_FOR_TESTS]
        uv = [Path(sys.executable).with_name("uv"), "pip", "install", "-q", "--python", sys.executable]
        _must(*uv, *platform, "--link-mode=copy", "-c", ROOT / "constraints.txt", "--target", packages, *wanted)
        pip = [_PYTHON, "-m", "pip", "install", "-q", "--disable-pip-version-check"]
        self.must(*pip, "--no-index", "--no-deps", "--no-compile", "--force-reinstall", f"Z:{wheel}")

    def _build_wheel(self):
        """From a copy, so that the build leaves nothing in the checkout."""
        source = self._folder / "source"
        shutil.rmtree(source, ignore_errors=True)
        copy_project(source, "dbmcp", "drivers", "pyproject.toml", "README.md", "LICENSE")
        _must(sys.executable, "-m", "build", "-qq", "--no-isolation", "--wheel", source)
        return next((source / "dist").glob("*.whl"))


def copy_project(folder, *names):
    folder.mkdir(exist_ok=True)
    for name in names:
        shutil.rmtree(folder / name, ignore_errors=True)
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy2(ROOT / name, folder / name)


def _must(*command):
    done = subprocess.run([*map(str, command)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stdout}")
