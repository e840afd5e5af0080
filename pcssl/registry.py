"""The MMEngine registries of scope "pcssl"."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from importlib import import_module
from traceback import extract_tb
from typing import Any, TypeVar

from mmengine import registry as root

from pcssl.errors import PcsslError, first_line, suggest
from pcssl.settings import STOCK_TYPES, check_keys, check_kinds, settings_of
from pcssl.settings.declarations import project_declarations

T = TypeVar("T")


def pcssl_scope() -> AbstractContextManager[None]:
    """Within it, MMEngine looks names up in pcssl's registries. The caller's scope then returns."""
    current = root.DefaultScope.get_current_instance()
    is_active = current is not None and current.scope_name == "pcssl"
    return root.DefaultScope.overwrite_default_scope(None if is_active else "pcssl")


class Registry(root.Registry):
    """A registry that imports a shipped project when one of its classes is first named."""

    build_func: Any

    def __init__(self, parent: root.Registry | str, *locations: str) -> None:
        if isinstance(parent, str):
            super().__init__(parent, scope="pcssl", locations=list(locations))
        else:
            super().__init__(parent.name, parent=parent, scope="pcssl", locations=list(locations))
        # MMEngine's builder of models imports transformers, to take lists, which `resolve` refuses.
        if self.build_func is root.build_model_from_cfg:
            self.build_func = root.build_from_cfg

    def import_from_location(self) -> None:
        """Also those modules that a package imports only when their names are used."""
        is_first = not self._imported
        super().import_from_location()
        for package in map(import_module, self._locations) if is_first else ():
            for name in dir(package):
                getattr(package, name)

    def lookup(self, name: str) -> Any:
        """The class that pcssl or a project registered as `name`. Never imports a dotted name."""
        self.import_from_location()
        if name not in self.module_dict:
            projects = sorted({d.project for d in project_declarations(name) if d.name == name})
            if len(projects) > 1:
                raise PcsslError(
                    f"The projects {' and '.join(projects)} each register a {name}. Rename yours, "
                    "also in its __init__.py and its configs."
                )
            if projects:
                import_module(f"pcssl.projects.{projects[0]}")
        return self.module_dict.get(name)

    def get(self, key: str) -> Any:
        return self.lookup(key) or super().get(key)

    def class_of(self, node: Any, kind: type = object) -> Any:
        """The subclass of `kind` that any part of a config names as its `type`, or else None."""
        name = node.get("type") if isinstance(node, Mapping) else None
        cls = self.lookup(name) if isinstance(name, str) else name
        return cls if _is_subclass(cls, kind) else None

    def resolve(self, cfg: Mapping[str, Any]) -> Any:
        """The class that `cfg` names, after checking its keys and the types of their values."""
        if not isinstance(cfg, Mapping) or "type" not in cfg:
            raise PcsslError(f"A {self.name} is configured as dict(type=...), not as {cfg!r}.")
        name = cfg["type"]
        cls = self.get(name) if name and isinstance(name, str) else name
        if not callable(cls):
            known = {*self.module_dict, *(self.parent.module_dict if self.parent else ())}
            if self is MODELS:
                known |= {declaration.name for declaration in project_declarations()}
            hint = STOCK_TYPES.get(str(name)) or (
                "For a class of your own, list its module in the config's custom_imports. "
                f"{suggest(str(name), known)}"
            )
            raise PcsslError(f"No {self.name} is registered as {name!r}. {hint}")
        parameters = settings_of(cls)
        if not any(setting.kind is setting.VAR_KEYWORD for setting in parameters.values()):
            check_keys(str(name), cfg, {"type", "_scope_", *parameters})
        check_kinds(cls, cfg, parameters)
        return cls

    def build(self, cfg: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        cls = self.resolve(cfg)
        settings = {**(kwargs.get("default_args") or {}), **cfg}
        if self in (DATASETS, MODELS, PROBES, PROTOCOLS, TRANSFORMS):
            required = [
                name
                for name, setting in settings_of(cls).items()
                if setting.default is setting.empty
                and setting.kind in (setting.POSITIONAL_OR_KEYWORD, setting.KEYWORD_ONLY)
            ]
            check_keys(cls.__name__, settings, settings, required)
        try:
            with pcssl_scope():
                return super().build(cfg, *args, **kwargs)
        except (ArithmeticError, AssertionError, LookupError, TypeError, ValueError) as error:
            # Annotations do not tell a list's length or a number's range; the constructor does.
            if self not in (MODELS, TRANSFORMS) or not cls.__module__.startswith("pcssl."):
                raise
            frame = extract_tb(error.__traceback__)[-1]
            raise PcsslError(
                f"{cls.__name__} cannot be built ({type(error).__name__} at {frame.filename}:"
                f"{frame.lineno}: {first_line(error)}). Check its settings: {dict(cfg)}."
            ) from error

    def require(self, kind: type, cfg: Mapping[str, Any], key: str) -> None:
        """Refuse the part at config `key` unless its class is a `kind`."""
        if not _is_subclass(self.resolve(cfg), kind):
            fitting = [name for name, cls in self.module_dict.items() if _is_subclass(cls, kind)]
            hint = STOCK_TYPES.get(cfg["type"], f"Choose from: {', '.join(sorted(fitting))}.")
            raise PcsslError(f"{key} must be a {kind.__name__}, which {cfg['type']} is not. {hint}")

    def build_as(self, kind: type[T], cfg: Mapping[str, Any], key: str, **derived: Any) -> T:
        """Build the part at config `key`, which must be a `kind`.

        Args:
            derived: Settings that the caller supplies, and that the config must not set.
        """
        self.require(kind, cfg, key)
        if clashes := sorted(derived.keys() & cfg.keys()):
            raise PcsslError(f"{key}.{clashes[0]} follows from the rest of the config. Remove it.")
        return self.build({**cfg, **derived})


def _is_subclass(registered: Any, kind: type) -> bool:
    return isinstance(registered, type) and issubclass(registered, kind)


DATASETS = Registry(root.DATASETS, "pcssl.datasets")
TRANSFORMS = Registry(root.TRANSFORMS, "pcssl.datasets.transforms")
MODELS = Registry(root.MODELS, "pcssl.models")
PROBES = Registry("probe", "pcssl.evaluation")
PROTOCOLS = Registry("evaluation protocol", "pcssl.evaluation")
METRICS = Registry("metric", "pcssl.evaluation")
INFERENCERS = Registry("inferencer", "pcssl.apis.inferencers")
PANELS = Registry("report panel", "pcssl.visualization")
IMPORTERS = Registry("checkpoint importer", "pcssl.checkpoint")

# The runner consults all of these, and MMEngine warns about each one that a scope lacks.
HOOKS = Registry(root.HOOKS, "pcssl.engine")
LOOPS = Registry(root.LOOPS, "pcssl.engine")
OPTIMIZERS = Registry(root.OPTIMIZERS, "pcssl.engine")
OPTIM_WRAPPERS = Registry(root.OPTIM_WRAPPERS, "pcssl.engine")
OPTIM_WRAPPER_CONSTRUCTORS = Registry(root.OPTIM_WRAPPER_CONSTRUCTORS, "pcssl.engine")
PARAM_SCHEDULERS = Registry(root.PARAM_SCHEDULERS, "pcssl.engine")
LOG_PROCESSORS = Registry(root.LOG_PROCESSORS, "pcssl.engine")
VISUALIZERS = Registry(root.VISUALIZERS, "pcssl.engine")
VISBACKENDS = Registry(root.VISBACKENDS, "pcssl.engine")
