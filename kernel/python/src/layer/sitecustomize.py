"""Shows the session's layer to the user's interpreter. Other venvs and Pythons stay as they are."""

import os
import site
import sys

STARTUP = os.path.dirname(__file__)
LAYER = os.path.dirname(STARTUP)
PACKAGES = os.path.join(LAYER, "lib", "python{}.{}".format(*sys.version_info), "site-packages")
LENT_PIP = os.path.join(LAYER, "lent")


class LastResort:
    """After every other finder has failed, looks in what was installed since the start."""

    def __init__(self) -> None:
        self._followed = {"~beneath.pth"}

    def follow_new_path_files(self) -> bool:
        try:
            new = {name for name in os.listdir(PACKAGES) if name.endswith(".pth")} - self._followed
        except OSError:
            return False
        self._followed |= new
        for name in sorted(new):
            site.addpackage(PACKAGES, name, None)
        return bool(new)

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if path is None and (self.follow_new_path_files() or (name == "pip" and lend_pip())):
            from importlib.util import find_spec

            return find_spec(name)
        return None


def lend_pip() -> bool:
    """A venv without pip runs the one that Python keeps for making venvs."""
    if LENT_PIP in sys.path:
        return False
    if not os.path.isdir(LENT_PIP):
        unpack_pip()
    sys.path.append(LENT_PIP)
    return True


def unpack_pip() -> None:
    """In its wheel, pip would be compiled anew at each start."""
    import contextlib
    import glob
    import sysconfig
    import tempfile
    import zipfile

    bundled = os.path.join(os.path.dirname(os.__file__), "ensurepip", "_bundled")
    for folder in filter(None, [sysconfig.get_config_var("WHEEL_PKG_DIR"), bundled]):
        for wheel in glob.glob(os.path.join(glob.escape(folder), "pip-*.whl")):
            with tempfile.TemporaryDirectory(dir=LAYER) as draft, zipfile.ZipFile(wheel) as archive:
                archive.extractall(os.path.join(draft, "pip"))
                # Another process may have been quicker.
                with contextlib.suppress(OSError):
                    os.rename(os.path.join(draft, "pip"), LENT_PIP)
            return


def enter_layer() -> None:
    prefix = os.path.realpath(sys.prefix)
    if prefix not in (LAYER, os.path.realpath(os.path.join(LAYER, "beneath"))):
        return
    finder = LastResort()
    if prefix != LAYER and os.path.isdir(PACKAGES):
        installed = (at for at, folder in enumerate(sys.path) if folder.endswith("-packages"))
        sys.path.insert(next(installed, len(sys.path)), PACKAGES)
        sys.executable = os.path.join(LAYER, "bin", "python")
        finder.follow_new_path_files()
    sys.meta_path.append(finder)  # type: ignore[arg-type]


def run_the_one_that_this_hides() -> None:
    own = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
        sys.modules[__name__] = own


sys.path[:] = [folder for folder in sys.path if folder != STARTUP]
enter_layer()
run_the_one_that_this_hides()
