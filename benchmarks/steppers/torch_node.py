#!/usr/bin/env python3
"""eqfind's node compared with PyTorch with torchdiffeq: the same network, data, integrator and cores.

The peer trains in the usual way: Adam with a decaying learning rate on random batches of short rollouts, then L-BFGS on all of
them. Its final error is the target, and eqfind is timed, as a whole process, with the fewest steps that reach it.
Errors are over two periods from a held-out initial condition. Exits with 1 unless eqfind is ten times faster.
"""

import argparse
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from experiments import (
    PENDULUM_STATES,
    compute_pendulum_rhs,
    compute_relative_error,
    concatenate_runs,
    predict,
    solve_reference,
    train,
)
from figures import TWO_PERIODS, sample_initial_conditions
from torchdiffeq import odeint

ROLLOUT_STEPS, BATCH_SIZE = 4, 128  # steps in a rollout, and rollouts in a batch


def get_child_cpu_time() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


class VectorField(torch.nn.Module):
    """Two tanh layers of 16 plus a linear skip connection, on standardized states."""

    def __init__(self, states: torch.Tensor) -> None:
        super().__init__()
        linear_layer, activation = torch.nn.Linear, torch.nn.Tanh
        self.layers = torch.nn.Sequential(
            linear_layer(2, 16), activation(), linear_layer(16, 16), activation(), linear_layer(16, 2)
        )
        self.linear = linear_layer(2, 2)
        self.mean, self.stddev = states.mean((0, 1)), states.std((0, 1))

    def forward(self, _: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
        scaled = (state - self.mean) / self.stddev
        return (self.layers(scaled) + self.linear(scaled)) * self.stddev


def train_peer(runs: list[pd.DataFrame], adam_steps: int, lbfgs_steps: int) -> VectorField:
    states = torch.tensor(np.stack([run[PENDULUM_STATES].to_numpy() for run in runs]))
    windows = states.unfold(1, ROLLOUT_STEPS + 1, 1).permute(3, 0, 1, 2).flatten(1, 2)
    times, field = torch.tensor(TWO_PERIODS[: ROLLOUT_STEPS + 1]), VectorField(states)

    def compute_loss(batch: torch.Tensor) -> torch.Tensor:
        field.zero_grad()
        value = (((odeint(field, batch[0], times, method="rk4") - batch) / field.stddev) ** 2).mean().log()
        value.backward()
        return value

    adam = torch.optim.Adam(field.parameters(), 1e-2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, adam_steps)
    for _ in range(adam_steps):
        compute_loss(windows[:, torch.randint(windows.shape[1], (BATCH_SIZE,))])
        adam.step()
        schedule.step()
    lbfgs = torch.optim.LBFGS(field.parameters(), max_iter=lbfgs_steps, line_search_fn="strong_wolfe")
    lbfgs.step(lambda: compute_loss(windows[:, ::ROLLOUT_STEPS]))
    return field


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--adam", type=int, default=2000)
    parser.add_argument("--lbfgs", type=int, default=500)
    options = parser.parse_args()
    torch.set_default_dtype(torch.float64)
    torch.set_num_threads(options.threads)
    torch.manual_seed(options.seed)
    runs = [
        solve_reference(compute_pendulum_rhs, initial_condition, TWO_PERIODS)
        for initial_condition in sample_initial_conditions(np.random.default_rng(options.seed), 6)
    ]
    truth = solve_reference(compute_pendulum_rhs, [0.95, 0.2], TWO_PERIODS)

    wall_seconds, cpu_seconds = time.perf_counter(), time.process_time()
    field = train_peer(runs, options.adam, options.lbfgs)
    peer_wall_seconds, peer_cpu_seconds = time.perf_counter() - wall_seconds, time.process_time() - cpu_seconds
    with torch.no_grad():
        predicted = odeint(
            field, torch.tensor(truth[PENDULUM_STATES].to_numpy()[0]), torch.tensor(TWO_PERIODS), method="rk4"
        )
    target_error = compute_relative_error(pd.DataFrame(predicted.numpy(), columns=PENDULUM_STATES), truth)
    print(
        f"torchdiffeq        error {target_error:.1e} after {peer_wall_seconds:.2f} s ({peer_cpu_seconds:.2f} of CPU)"
    )

    with tempfile.TemporaryDirectory() as output_directory:
        for steps in (2, 3, 5, 8, 12, 20, 30, 60):
            wall_seconds, cpu_seconds = time.perf_counter(), get_child_cpu_time()
            arguments = ["--steps", steps, "--seed", options.seed, "--threads", options.threads]
            network = train("node", concatenate_runs(runs), Path(output_directory), *arguments)
            wall_seconds, cpu_seconds = time.perf_counter() - wall_seconds, get_child_cpu_time() - cpu_seconds
            error = compute_relative_error(predict(network, truth), truth)
            print(f"eqfind --steps {steps:<3} error {error:.1e} after {wall_seconds:.2f} s ({cpu_seconds:.2f} of CPU)")
            if error <= target_error:
                print(
                    f"{peer_wall_seconds / wall_seconds:.0f} times sooner ({peer_cpu_seconds / cpu_seconds:.0f} by CPU)"
                )
                return peer_wall_seconds < 10 * wall_seconds
    print("eqfind did not reach the peer's error")
    return 1


if __name__ == "__main__":
    sys.exit(main())
