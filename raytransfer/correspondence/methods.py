"""Which method a config asks for."""

from raytransfer.catalogue import TRANSFER_METHODS, find
from raytransfer.config.schema import CorrespondenceConfig, LossConfig
from raytransfer.correspondence.method import Method
from raytransfer.errors import InputError


def find_method(config: CorrespondenceConfig, loss: LossConfig, pixels: bool) -> Method:
    """The one that `config.method` names; by default, the one that suits the generator."""
    name = config.method or _default_name(config.generator, pixels)
    kind = find("method", name, TRANSFER_METHODS)
    if not (isinstance(kind, type) and issubclass(kind, Method)):
        raise InputError(f"{name} is not a subclass of raytransfer.correspondence.method.Method")
    return kind(config, loss)


def _default_name(generator: str, pixels: bool) -> str:
    if not pixels:
        return "vectors"
    return "frames" if generator in ("layered", "warp") else "gan"
