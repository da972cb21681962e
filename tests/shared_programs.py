"""Most tests train the same few networks. Tracing and lowering them again would be most of it."""

from collections import OrderedDict

import jax

from rnn_jax.experiments.plan import Planner
from rnn_jax.training.compile_key import CompileKey
from rnn_jax.training.program import Program

_KEPT = 60
_made = OrderedDict()


def _once(key, make):
    _made[key] = made = _made.pop(key, None) or make()
    if len(_made) > _KEPT:
        _made.popitem(last=False)
    return made


def share_programs(patch):
    trace_anew, compile_anew = Planner.trace, Program._compile

    def trace(planner, trial, problem):
        key = CompileKey.of(trial, problem)
        if key not in planner._traces:
            own = _once(
                (key, problem.config, problem.checksum), lambda: trace_anew(planner, trial, problem)
            )
            planner._traces[key] = own
        return planner._traces[key]

    def compile_(program, job, function, arguments):
        leaves, structure = jax.tree.flatten(arguments)
        key = program.trace, program.placement, job, structure, *leaves
        return _once(key, lambda: compile_anew(program, job, function, arguments))

    patch.setattr(Planner, "trace", trace)
    patch.setattr(Program, "_compile", compile_)
