#!/usr/bin/env python3
"""eqfind's latent-node compared with a latent ODE in PyTorch with torchdiffeq, on one core and the same table.

The peer has a backward GRU encoder, a tanh network for the drift, a linear decoder and a learned noise level. Adam
maximizes its ELBO on random windows. Its initial state on the unseen run starts at the encoder's mean and is refined on
the first third, as eqfind's is. Errors are on the other two thirds. Exits with 1 unless eqfind, as a whole process with
its defaults, reaches the peer's best error in a tenth of the CPU time at which the peer did.
"""

import argparse
import copy
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
import numpy as np
import torch
import yaml
from sequence_models import HERE, compute_forecast_error, score_network, train_network, trials
from torchdiffeq import odeint

LATENT_SIZE, WIDTH, BATCH_SIZE, WINDOW_LENGTH, SAMPLES_PER_RUN, CHECKPOINT_COUNT = 4, 32, 64, 25, 100, 4


class LatentOde(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.posterior = torch.nn.GRU(1, WIDTH), torch.nn.Linear(WIDTH, 2 * LATENT_SIZE)
        self.drift = torch.nn.Sequential(
            torch.nn.Linear(LATENT_SIZE, WIDTH), torch.nn.Tanh(), torch.nn.Linear(WIDTH, LATENT_SIZE)
        )
        self.decoder, self.log_noise = torch.nn.Linear(LATENT_SIZE, 1), torch.nn.Parameter(torch.tensor(-2.0))

    def encode(self, windows: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.posterior(self.encoder(windows.flip(0))[1][0]).chunk(2, 1)

    def decode(self, state: torch.Tensor, times: torch.Tensor) -> torch.Tensor:
        return self.decoder(odeint(lambda _, z: self.drift(z), state, times, method="rk4"))

    def compute_negative_elbo(self, windows: torch.Tensor, times: torch.Tensor) -> torch.Tensor:
        mean, log_stddev = self.encode(windows)
        predicted = self.decode(mean + log_stddev.exp() * torch.randn_like(mean), times)
        misfit = (((predicted - windows) / self.log_noise.exp()) ** 2 / 2 + self.log_noise).sum()
        return (misfit + ((mean**2 + (2 * log_stddev).exp()) / 2 - log_stddev).sum()) / windows.numel()


def score_peer(model: LatentOde, test_times: np.ndarray, test_values: np.ndarray, step: float) -> float:
    times = torch.arange(0, test_times[-1], step)
    values, split = torch.tensor(np.interp(times, test_times, test_values))[:, None, None], len(times) // 3
    window = np.interp(
        step * np.arange(WINDOW_LENGTH), test_times[: len(test_times) // 3], test_values[: len(test_times) // 3]
    )
    state = model.encode(torch.tensor(window)[:, None, None])[0].detach().requires_grad_()
    optimizer = torch.optim.LBFGS([state], max_iter=20, line_search_fn="strong_wolfe")

    def compute_loss() -> torch.Tensor:
        optimizer.zero_grad()
        loss = ((model.decode(state, times[:split]) - values[:split]) ** 2).sum()
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    return compute_forecast_error(
        model.decode(state, times).detach().numpy().reshape(1, -1), values.numpy().reshape(1, -1)
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--case", default="predator_unmeasured", help="a hidden case with one output and no input")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--adam", type=int, default=2000)
    options = parser.parse_args()
    torch.set_default_dtype(torch.float64)
    torch.set_num_threads(1)
    torch.manual_seed(options.seed)
    case = yaml.safe_load((HERE / "cases.yaml").read_text())[options.case]
    trial = next(trials({options.case: case}, {"hidden": [{"noise": 0.02}]}, [options.seed]))
    table, test_run = np.genfromtxt(trial.csv, delimiter=",", names=True), trial.extras["test_run"]
    [(name, test_values)] = test_run["outputs"].items()
    mean, stddev, stride = table[name].mean(), table[name].std(), max(1, case["time"][1] // SAMPLES_PER_RUN)
    runs = torch.tensor((table[name] - mean) / stddev).reshape(case["runs"], -1)
    windows = runs.unfold(1, (WINDOW_LENGTH - 1) * stride + 1, 1)[:, :, ::stride].flatten(0, 1).T[:, :, None]
    step = stride * float(table["t"][1] - table["t"][0])

    model, checkpoints, start = LatentOde(), [], time.process_time()
    adam = torch.optim.Adam(model.parameters(), 1e-2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, options.adam)
    for iteration in range(1, options.adam + 1):
        adam.zero_grad()
        batch = windows[:, torch.randint(windows.shape[1], (BATCH_SIZE,))]
        model.compute_negative_elbo(batch, step * torch.arange(WINDOW_LENGTH)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        adam.step()
        schedule.step()
        if iteration % (options.adam // CHECKPOINT_COUNT) == 0:
            checkpoints.append((copy.deepcopy(model), time.process_time() - start))
    results = []
    for saved, seconds in checkpoints:
        error = score_peer(saved, np.array(test_run["times"]), (np.array(test_values) - mean) / stddev, step)
        results.append((error, seconds))
        print(f"torchdiffeq  error {error:.2g} after {seconds:.1f} s of CPU")
    peer_error, peer_seconds = min(results)
    with tempfile.TemporaryDirectory() as output_directory:
        path = Path(output_directory) / "network.json"
        seconds, error = train_network(trial, "latent-node", path)["cpu"], score_network(trial, path)
    outcome = f"{peer_seconds / seconds:.0f} times sooner" if error <= peer_error else "above the peer's best error"
    print(f"eqfind       error {error:.2g} after {seconds:.1f} s of CPU: {outcome}")
    return not (error <= peer_error and 10 * seconds <= peer_seconds)


if __name__ == "__main__":
    sys.exit(main())
