"""The MMEngine registries of scope "pcssl"."""

import re
from collections.abc import Mapping
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any, TypeVar

from mmengine import registry as root

from pcssl import PROJECTS_DIR
from pcssl.errors import PcsslError, suggest
from pcssl.settings import check_kinds, settings_of

T = TypeVar("T")


def pcssl_scope() -> AbstractContextManager[None]:
    """Within it, MMEngine looks names up in pcssl's registries. The caller's scope then returns."""
    current = root.DefaultScope.get_current_instance()
    is_active = current is not None and current.scope_name == "pcssl"
    return root.DefaultScope.overwrite_default_scope(None if is_active else "pcssl")


def shipped_projects() -> list[str]:
    return sorted(path.parent.name for path in PROJECTS_DIR.glob("*/__init__.py"))


def _project_classes() -> dict[str, list[str]]:
    """Each registered class's projects, from the source: a broken one harms no other."""
    pattern = re.compile(r"register_module\(\)\n(?:@.*\n)*(?:class|def) (\w+)")
    owners: dict[str, list[str]] = {}
    for project in shipped_projects():
        sources = (e.read_text(encoding="utf-8") for e in (PROJECTS_DIR / project).rglob("*.py"))
        for name in set(pattern.findall("".join(sources))):
            owners.setdefault(name, []).append(project)
    return owners


class Registry(root.Registry):
    """A registry that imports a shipped project when one of its classes is first named."""

    def __init__(self, parent: root.Registry | str, *locations: str) -> None:
        if isinstance(parent, str):
            super().__init__(parent, scope="pcssl", locations=list(locations))
        else:
            super().__init__(parent.name, parent=parent, scope="pcssl", locations=list(locations))

    def own(self, name: str) -> Any:
        """The class that pcssl or a project registered as `name`. Never imports a dotted name."""
        self.import_from_location()
        if name not in self.module_dict and (projects := _project_classes().get(name)):
            if len(projects) > 1:
                raise PcsslError(
                    f"The projects {' and '.join(projects)} each register a {name}. Rename yours, "
                    "also in its __init__.py and its configs."
                )
            import_module(f"pcssl.projects.{projects[0]}")
        return self.module_dict.get(name)

    def get(self, key: str) -> Any:
        return self.own(key) or super().get(key)

    def resolve(self, cfg: Mapping[str, Any]) -> Any:
        """The class that `cfg` names, once its settings are known to fit it."""
        if not isinstance(cfg, Mapping) or "type" not in cfg:
            raise PcsslError(f"A {self.name} is configured as dict(type=...), not as {cfg!r}.")
        name = cfg["type"]
        cls = self.get(name) if isinstance(name, str) else name
        if cls is None:
            known = {*self.module_dict, *(self.parent.module_dict if self.parent else ())}
            if self is MODELS:
                known |= set(_project_classes())
            raise PcsslError(
                f"No {self.name} is registered as {name!r}. For a class of your own, list its "
                f"module in the config's custom_imports. {suggest(name, known)}"
            )
        parameters = settings_of(cls)
        if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            for key in (key for key in cfg if key not in {"type", "_scope_", *parameters}):
                raise PcsslError(f"{name} has no setting {key!r}. {suggest(key, parameters)}")
        if cls.__module__.startswith("pcssl."):
            check_kinds(cls, cfg)
        return cls

    def build(self, cfg: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        cls = self.resolve(cfg)
        settings = {**(kwargs.get("default_args") or {}), **cfg}
        if self in (DATASETS, MODELS, PROTOCOLS, TRANSFORMS):
            for name, each in settings_of(cls).items():
                named = each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
                if named and each.default is each.empty and name not in settings:
                    raise PcsslError(
                        f"{cls.__name__} needs the setting {name!r}. Add it to its config."
                    )
        with pcssl_scope():
            return super().build(cfg, *args, **kwargs)

    def require(self, kind: type, cfg: Mapping[str, Any], key: str) -> None:
        """Refuse the part at config `key` unless it is a `kind`."""
        if not issubclass(self.resolve(cfg), kind):
            fitting = [name for name, cls in self.module_dict.items() if issubclass(cls, kind)]
            raise PcsslError(
                f"{key} must be a {kind.__name__}, which {cfg['type']} is not. "
                f"Choose from: {', '.join(sorted(fitting))}."
            )

    def build_as(self, kind: type[T], cfg: Mapping[str, Any], key: str, **given: Any) -> T:
        """Build the part at config `key`, which must be a `kind`. `given` comes from its owner."""
        self.require(kind, cfg, key)
        for name in given.keys() & cfg.keys():
            raise PcsslError(f"{key}.{name} follows from the rest of the config. Remove it.")
        return self.build({**cfg, **given})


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
