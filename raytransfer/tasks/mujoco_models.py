"""Making Gymnasium's MuJoCo environments quietly."""

from collections.abc import Iterator
from contextlib import contextmanager

from gymnasium.envs.registration import EnvSpec


@contextmanager
def without_model_warnings(spec: EnvSpec | None) -> Iterator[None]:
    """MuJoCo warns of old attributes in Gymnasium's own models, which the user cannot change.

    It would do so for every copy, both on the terminal and in a file in the working directory.
    """
    if not (spec and str(spec.entry_point).startswith("gymnasium.envs.mujoco.")):
        yield
        return
    try:
        import mujoco
    except ImportError:
        raise ImportError("it needs `pip install 'raytransfer[mujoco]'`") from None
    before = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda message: None)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(before)
