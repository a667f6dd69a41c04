"""Maps, from a run folder."""

from raytransfer.agents.modules import load_arrays
from raytransfer.correspondence.pair import Correspondence
from raytransfer.errors import InputError
from raytransfer.runs.folder import RunFolder
from raytransfer.runs.migrations import correspondence_arguments


def load_pair(folder: RunFolder, name: str) -> Correspondence:
    weights, stored = folder.read_weights(name)
    try:
        arguments = correspondence_arguments(stored)
        folder.trust.check_import(arguments["generator"], folder.path)
        load_arrays(pair := Correspondence(**arguments), weights)
    except (KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} in {folder.path} is not a correspondence: {error}") from error
    return pair.eval()
