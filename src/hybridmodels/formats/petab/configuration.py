"""A problem's YAML file, in format 1 or 2: which files it lists."""

from pathlib import Path
from typing import Any, NamedTuple

from hybridmodels.data import DataError
from hybridmodels.formats.extra import is_remote, optional, read_text, unsupported

_MAX_YAML = 100_000
_TABLES = ("parameter", "measurement", "condition", "experiment", "observable", "mapping")


class Configuration(NamedTuple):
    version: int
    model: Path
    tables: dict[str, list[Path]]
    """By kind."""


def read_configuration(path: Path) -> Configuration:
    """What the YAML file of one problem with one SBML model says."""
    version, config = _read_yaml(path)
    for name, extension in (config.get("extensions") or {}).items():
        if not isinstance(extension, dict) or extension.get("required", True):
            raise unsupported(str(path), f"the extension {name!r}", "Give the problem without it.")
    if version == 1:
        if len(config["problems"]) != 1:
            what = f"a file with {len(config['problems'])} problems"
            raise unsupported(str(path), what, "Give one, with one model.")
        listed = config["problems"][0] | {"parameter_files": config["parameter_file"]}
        listed.pop("experiment_files", None)
        models = _files(path, listed["sbml_files"])
    else:
        listed, models = config, []
        for model in config["model_files"].values():
            if model["language"].lower() != "sbml":
                raise unsupported(
                    str(path), f"a model in {model['language']!r}", "Give it as SBML."
                )
            models += _files(path, model["location"])
    if len(models) != 1:
        raise unsupported(str(path), f"a problem with {len(models)} models", "Give one SBML file.")
    tables = {kind: _files(path, listed.get(f"{kind}_files") or []) for kind in _TABLES}
    return Configuration(version, models[0], tables)


def _files(path: Path, given: Any) -> list[Path]:
    """The paths for one file name or a list of them, beside the YAML file. URLs are refused."""
    listed = given if isinstance(given, list) else [given]
    for name in listed:
        if not isinstance(name, str) or is_remote(name):
            cure = "Nothing is downloaded: save the file beside this one, and give its name."
            raise unsupported(str(path), f"the remote path {name!r}", cure)
    return [path.parent / name for name in listed]


def _read_yaml(path: Path) -> tuple[int, dict[str, Any]]:
    """The format and the contents of a problem's YAML file, once the library accepts them."""
    yaml, text = optional("yaml"), read_text(path, _MAX_YAML)
    try:
        if any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text, yaml.SafeLoader)):
            raise unsupported(str(path), "a YAML alias", "Write its value out.")
        config = yaml.safe_load(text)
    except (yaml.YAMLError, RecursionError) as error:
        raise DataError(f"{path} is not YAML that can be read: {error}") from None
    if not isinstance(config, dict) or "format_version" not in config:
        raise DataError(f"{path} is no PEtab problem: it has no format_version. Add that line.")
    stated = str(config["format_version"])
    major, minor, *_ = f"{stated}.0".split(".")
    if major not in ("1", "2") or minor != "0":
        raise unsupported(str(path), f"PEtab format {stated!r}", "Give it in format 1 or 2.")
    try:
        optional("petab.v1.yaml").validate_yaml_syntax(config | {"format_version": int(major)})
    except optional("jsonschema").ValidationError as error:
        raise DataError(f"{path} is no valid PEtab problem: {error.message}.") from None
    return int(major), config
