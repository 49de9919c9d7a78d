"""Brings the plug-in and its settings to SGLang's Ray actors, which by themselves get neither."""

import os
from typing import Any

import ray
from sglang.srt.plugins import load_plugins
from sglang.srt.ray import engine


def install() -> None:
    settings = {name: value for name, value in os.environ.items() if name.startswith("MOEJIT_")}
    scheduler: Any = engine.SchedulerActor.__ray_actor_class__

    class SchedulerActor(scheduler):
        def __init__(self, **arguments: Any) -> None:
            for name, value in settings.items():
                os.environ.setdefault(name, value)
            load_plugins()
            super().__init__(**arguments)

    engine.SchedulerActor = ray.remote(SchedulerActor)
