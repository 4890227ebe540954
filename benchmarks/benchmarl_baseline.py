"""Prints the seconds per episode of BenchMARL's MAPPO in VMAS's `navigation`.

`ppo_speed.py` runs this in an environment of its own, made by `pip install benchmarl vmas`. The
networks, batches and epochs are the defaults of coevo's PPO. Nothing is evaluated or logged.
"""

import tempfile
import time

import numpy as np
import torch
from benchmarl.algorithms import MappoConfig
from benchmarl.environments import VmasTask
from benchmarl.experiment import Callback, Experiment, ExperimentConfig
from benchmarl.models import MlpConfig

EPISODE_COUNT = 64
STEP_COUNT = 100
BATCH_COUNT = 9


class BatchTimer(Callback):
    def __init__(self):
        super().__init__()
        self.times = []

    def on_batch_collected(self, batch):
        self.times.append(time.perf_counter())


torch.set_num_threads(1)
config = ExperimentConfig.get_from_yaml()
config.on_policy_n_envs_per_worker = EPISODE_COUNT
config.on_policy_collected_frames_per_batch = EPISODE_COUNT * STEP_COUNT
config.on_policy_minibatch_size = EPISODE_COUNT * STEP_COUNT // 4
config.on_policy_n_minibatch_iters = 2
config.max_n_frames = BATCH_COUNT * EPISODE_COUNT * STEP_COUNT
config.evaluation = config.render = config.create_json = False
config.loggers = []
actor, critic = (
    MlpConfig(num_cells=[32, 32], layer_class=torch.nn.Linear, activation_class=activation)
    for activation in (torch.nn.Tanh, torch.nn.ReLU)
)
timer = BatchTimer()
with tempfile.TemporaryDirectory() as config.save_folder:
    Experiment(
        task=VmasTask.NAVIGATION.get_from_yaml(),
        algorithm_config=MappoConfig.get_from_yaml(),
        model_config=actor,
        critic_model_config=critic,
        seed=0,
        config=config,
        callbacks=[timer],
    ).run()
print(np.median(np.diff(timer.times)) / EPISODE_COUNT)
