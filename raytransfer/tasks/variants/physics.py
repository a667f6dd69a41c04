"""Changed physics, for MuJoCo environments."""

from functools import partial
from typing import Annotated, Any

import gymnasium as gym
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from raytransfer.errors import InputError, suggest
from raytransfer.tasks.variants.parts import Change, Spaces

Factor = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Factors(BaseModel):
    model_config = ConfigDict(frozen=True)

    gravity: Factor = 1
    mass: Annotated[Factor, Field(gt=0)] = 1
    friction: Factor = 1
    armature: Factor = 1
    damping: Factor = 1
    motor: Factor = 1


def physics(spaces: Spaces, alone: Any = None, /, **factors: Any) -> Change:
    if not factors:
        raise ValueError(f"it should name factors, as in {{gravity: 2}}, not {alone!r}")
    return Change(wrap=partial(Physics, **factors))


class Physics(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """A MuJoCo environment with its constants multiplied: `Physics(env, gravity=2, mass=1.5)`.

    It changes the model of `env` itself, so make another environment for the original task.

    Args:
        env: Any environment that keeps a `mujoco.MjModel` as `model`, as Gymnasium's do.
        **factors: For `gravity`; every body's `mass`, with its inertia; the `friction` of contacts;
            the joints' `armature` and `damping`; and the force of every `motor`.
    """

    def __init__(self, env: gym.Env, **factors: Any) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, **factors)
        gym.Wrapper.__init__(self, env)
        self._factors = _checked(factors)
        _multiply(_model(env), self._factors)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # Such an environment is copied by making it again, with its original model.
        if isinstance(self.unwrapped, gym.utils.EzPickle):
            _multiply(_model(self.env), self._factors)


def _checked(factors: dict[str, float]) -> Factors:
    for name in factors.keys() - Factors.model_fields.keys():
        raise InputError(f"physics has no factor {name!r}; {suggest(name, Factors.model_fields)}")
    try:
        return Factors(**factors)
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{first['loc'][0]}: {first['msg']}, not {first['input']!r}"
        raise InputError(f"physics: {cause}") from None


def _model(env: gym.Env) -> Any:
    model = getattr(env.unwrapped, "model", None)
    # By name, since MuJoCo may not be installed.
    if type(model).__name__ != "MjModel":
        name = env.spec.id if env.spec else type(env.unwrapped).__name__
        raise InputError(f"physics changes MuJoCo environments, and {name} is not one")
    return model


def _multiply(model: Any, factors: Factors) -> None:
    import mujoco

    model.opt.gravity *= factors.gravity
    model.body_mass *= factors.mass
    model.body_inertia *= factors.mass
    model.geom_friction *= factors.friction
    model.pair_friction *= factors.friction
    model.dof_armature *= factors.armature
    model.dof_damping *= factors.damping
    # A servo's gear would also move the position that it aims for, so its gains are scaled.
    is_servo = model.actuator_biastype == mujoco.mjtBias.mjBIAS_AFFINE
    model.actuator_gear[~is_servo] *= factors.motor
    for constants in (model.actuator_gainprm, model.actuator_biasprm, model.actuator_forcerange):
        constants[is_servo] *= factors.motor
    # Constants derived from these, such as the subtrees' masses. It overwrites the data it gets.
    mujoco.mj_setConst(model, mujoco.MjData(model))
