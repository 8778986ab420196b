"""Python files that users name on the command line, and the files of theirs that those import.

Python keeps one module of each name for the whole process. So each loaded file has its own table of the user's
modules, which is put into `sys.modules` whenever that file or one of its helpers runs an import statement.
"""

import ast
import builtins
import importlib.util
import itertools
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from threading import RLock
from types import ModuleType
from typing import Any, ClassVar

from ac_gq_jax.errors import InputError, explain, is_users
from ac_gq_jax.jax_tools.digests import digest

_loads = itertools.count()


def load_file(path: str | Path, package: ModuleType | None = None, *, own_first: bool = False) -> ModuleType:
    """Run a Python file as a module of `package`. As a script can, it may import the files beside it.

    They are read afresh, and shared with no other loaded file. With `own_first`, they also take the place of the
    package's modules of the same names, in the file's relative imports and in those of the package's other modules.
    """
    path = Path(path).resolve()
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    imports = _Imports(path.parent)
    if package and own_first:
        joined = ModuleSpec(f"_beside_{next(_loads)}", None, is_package=True)
        joined.submodule_search_locations = [str(path.parent), *package.__path__]
        package = imports.modules[joined.name] = importlib.util.module_from_spec(joined)
    name = f"{package.__name__ if package else ''}._{digest(str(path))}".lstrip(".")
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    spec.loader_state = imports
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    importlib.invalidate_caches()  # a helper may be new
    try:
        with imports.active():
            imports.run(module, path)
    except Exception as error:
        raise InputError(f"{path} could not be loaded: {explain(error)}") from error
    imports.loaded = frozenset(imports.files)
    return module


def load_function(spec: str) -> Any:
    """Return the function that FILE.py:NAME names."""
    path, _, name = spec.rpartition(":")
    if not path.endswith(".py"):
        raise InputError(f"Name a function as FILE.py:NAME, and not as {spec!r}.")
    module = load_file(path)
    if not callable(found := getattr(module, name, None)):
        own = [key for key, one in vars(module).items() if getattr(one, "__module__", "") == module.__name__]
        raise InputError(f"{path} defines no function called {name!r}. Its functions are: {', '.join(own) or 'none'}.")
    return found


def sources(module: ModuleType) -> list[Path]:
    """Return the file that `load_file` ran, then the user's files that it imported or may import in a function."""
    assert module.__spec__ is not None
    imports, own = module.__spec__.loader_state, Path(str(module.__file__))
    found, unread = set(), {own, *imports.loaded}
    while unread:
        found.add(file := unread.pop())
        unread |= set(_named_files(file, imports.roots())) - found
    return [own, *sorted(found - {own})]


def _is_users_module(spec: ModuleSpec | None) -> bool:
    if spec is None:
        return False
    if spec.has_location:
        return str(spec.origin).endswith(".py") and is_users(spec.origin)
    return all(map(is_users, list(spec.submodule_search_locations or [""])))  # a folder with no __init__.py


def _spec(name: str) -> ModuleSpec | None:
    return getattr(sys.modules.get(name), "__spec__", None)


def _named_files(file: Path, roots: Sequence[str]) -> Iterator[Path]:
    """Yield the user's files that the import statements in `file` name, whether or not they have run."""
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError:  # reported if it is ever imported
        return
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        level, parent = getattr(node, "level", 0), getattr(node, "module", None) or ""
        for place in file.parents[level - 1 : level] if level else map(Path, roots):
            for alias in node.names:
                parts = f"{parent}.{alias.name}".strip(".").split(".")
                stems = [place.joinpath(*parts[: depth + 1]) for depth in range(len(parts))]
                named = [one for stem in stems for one in (stem.with_suffix(".py"), stem / "__init__.py")]
                yield from (one.resolve() for one in named if is_users(str(one)) and one.is_file())


_active: ContextVar["_Imports | None"] = ContextVar("imports", default=None)
_importing = RLock()  # sys.modules and sys.path are shared by the threads


class _Imports:
    """The user's modules, as one loaded file sees them. It is also their loader."""

    installed: ClassVar["_Imports | None"] = None  # whose modules are in sys.modules, where pickle looks for them

    def __init__(self, folder: Path) -> None:
        self.folder, self.beside = folder, {path.name.removesuffix(".py") for path in folder.iterdir()} - {"__main__"}
        self.modules: dict[str, ModuleType] = {}
        self.files: set[Path] = set()
        self.loaded: frozenset[Path] = frozenset()  # those files, when the load ended
        self.added: list[str] = []  # to sys.path, by the user's code
        self.usual: list[str] = []  # sys.path without them
        self.builtins = vars(builtins) | {"__import__": self.import_}

    def roots(self) -> list[str]:
        return [*self.added, str(self.folder)]

    def run(self, module: ModuleType, path: Path) -> None:
        self.files.add(path.resolve())
        vars(module)["__builtins__"] = self.builtins  # its functions then import through us, whenever they run
        # Compiled afresh: cached bytecode can miss an edit made within the same second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))

    def import_(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        top = name.partition(".")[0]
        if not level and top in sys.modules and not _is_users_module(_spec(top)):
            return builtins.__import__(name, globals, locals, fromlist, level)
        with self.active():
            module = builtins.__import__(name, globals, locals, fromlist, level)
            if not level and top not in self.modules:  # the program's own, such as a package under development
                specs = [_spec(one) for one in list(sys.modules) if one.partition(".")[0] == top]
                self.files |= {Path(s.origin).resolve() for s in specs if s and s.origin and _is_users_module(s)}
            return module

    @contextmanager
    def active(self) -> Iterator[None]:
        """Make this thread's imports find these modules, and then give the program back its own."""
        if (outer := _active.get()) is self:
            yield
            return
        with _importing:
            if _Finder not in sys.meta_path:
                sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)
            hidden, token = self.install(), _active.set(self)
            self.usual, sys.path = sys.path, [*self.added, *sys.path]
            try:
                yield
            finally:
                self.note_added()
                sys.path = self.usual
                _active.reset(token)
                sys.modules.update(hidden)
                if outer is not None:
                    outer.install()

    def note_added(self) -> None:
        new = [entry for entry in dict.fromkeys(sys.path) if entry not in self.usual]
        self.added = [entry for entry in new if is_users(str(entry) or ".")]
        self.usual += [entry for entry in new if entry not in self.added]  # what a library adds is for everyone

    def install(self) -> dict[str, ModuleType]:
        """Put these modules in place of another file's. Return the program's own that had to make way."""
        for name, module in (_Imports.installed.modules if _Imports.installed else {}).items():
            if sys.modules.get(name) is module:
                del sys.modules[name]
        clashing = [name for name in list(sys.modules) if name.partition(".")[0] in self.beside]
        hidden = {
            name: sys.modules.pop(name)
            for name in [name for name in clashing if _is_users_module(_spec(name.partition(".")[0]))]
        }
        sys.modules.update(self.modules)
        _Imports.installed = self
        return hidden

    def find(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        """Take the user's modules. The loaded file's folder comes before the user's other ones, and after libraries."""
        spec = PathFinder.find_spec(name, path)
        if path is None and (spec is None or _is_users_module(spec)):
            self.note_added()
            spec = PathFinder.find_spec(name, [*self.roots(), *sys.path])
        if spec is None or not _is_users_module(spec) or (path and name.partition(".")[0] not in self.modules):
            return None
        if spec.submodule_search_locations is not None:
            spec.submodule_search_locations = list(spec.submodule_search_locations)  # or it follows sys.path
        spec.loader = self  # type: ignore[assignment]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name, file = module.__name__, getattr(module, "__file__", None)
        self.modules[name] = module
        try:
            if file:
                self.run(module, Path(file))
        except BaseException:
            del self.modules[name]
            raise


class _Finder:
    """On `sys.meta_path`, where it does nothing unless a loaded file is importing in this thread."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: ModuleType | None = None) -> ModuleSpec | None:
        imports = _active.get()
        return imports.find(name, path) if imports else None
