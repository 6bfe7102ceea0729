#!/usr/bin/env python3
"""Repeats the survey's pendulum studies (Legaard et al., Constructing Neural Network-Based Models for Simulating
Dynamical Systems, sections 3 and 4.2), prints the errors, and draws them. docs/time-steppers.md discusses them."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from experiments import (
    PENDULUM_STATES,
    compute_pendulum_rhs,
    compute_relative_error,
    concatenate_runs,
    create_survey_dataset,
    predict,
    run_eqfind,
    solve_reference,
    train,
)
from matplotlib.figure import Figure

TIMES = np.linspace(0, 4 * np.pi, 241)
SCHEMES = ["direct", "residual", "euler", "multistep", "node", "hamiltonian", "lagrangian", "potential"]
# A stride of 20 gives six samples per period, and STEP is about 0.1. The survey specifies neither value.
SAMPLE_STRIDE, STEP = 20, 2 * TIMES[1]


def plot_predictions(
    path: Path, truth: pd.DataFrame, predictions: dict[str, pd.DataFrame], samples: pd.DataFrame | None = None
) -> None:
    names = [name for name in truth if name != "t"]
    figure = Figure(figsize=(3.2 * len(predictions), 2.2 * len(names)), layout="constrained")
    axes = figure.subplots(len(names), len(predictions), sharex=True, sharey="row", squeeze=False)
    for column, (model, predicted) in enumerate(predictions.items()):
        axes[0, column].set_title(model)
        axes[-1, column].set_xlabel("t")
        for row, name in enumerate(names):
            axes[row, 0].set_ylabel(name)
            axes[row, column].plot(truth.t, truth[name], color="0.7", linewidth=3, label="truth")
            axes[row, column].plot(predicted.t, predicted[name], "--", label="model")
            if samples is not None and name in samples:
                axes[row, column].plot(samples.t, samples[name], "k.", label="training")
    axes[0, 0].legend(fontsize="small")
    figure.savefig(path)


def evaluate_direct_solutions(output_directory: Path, model_directory: Path, seed: int) -> None:
    print("Direct solutions from 13 samples: the error between them, and how far omega is from theta's slope")
    truth = solve_reference(compute_pendulum_rhs, [1, 0], TIMES)
    samples, predictions = truth.iloc[::SAMPLE_STRIDE], {}
    for model in ("plain", "autodiff", "pinn"):
        equation_options = ["--equation", "theta_t = omega; omega_t = -sin(theta)"] if model == "pinn" else []
        predictions[model] = predicted = predict(
            train(model, samples, model_directory, "--seed", seed, *equation_options), truth
        )
        derivative = pd.DataFrame({"omega": np.gradient(predicted.theta, TIMES, edge_order=2)})
        print(
            f"  {model:16} {compute_relative_error(predicted, truth):.1e}  {compute_relative_error(derivative, predicted, ['omega']):.1e}",
            flush=True,
        )
    plot_predictions(output_directory / "direct-solutions.svg", truth, predictions, samples)


def evaluate_hidden_length(output_directory: Path, model_directory: Path, seed: int) -> None:
    def compute_length(t: float | np.ndarray) -> float | np.ndarray:
        return 1 + 0.3 * np.sin(t / 3)

    truth = solve_reference(lambda t, y: [y[1], -np.sin(y[0]) / compute_length(t)], [1, 0], TIMES)
    samples, equation = truth.iloc[::4], "theta_t = omega; omega_t = -sin(theta)/l"
    predictions = predict(
        train("hidden-quantity", samples, model_directory, "--seed", seed, "--equation", equation), truth
    )
    truth = truth.assign(l=compute_length(TIMES))
    print(
        f"A length that changes and is not measured: its error is {compute_relative_error(predictions, truth, ['l']):.1e}",
        flush=True,
    )
    plot_predictions(output_directory / "hidden-length.svg", truth, {"hidden-quantity": predictions}, samples)


def evaluate_time_steppers(output_directory: Path, model_directory: Path, seed: int) -> None:
    print("Time-steppers from 100 single steps: the error over 4 pi from a grid of 100 starts, as the median and the")
    print("largest; then the median from the same steps with noise of 0.001")
    times, grid_values = TIMES[::2], np.linspace(-1, 1, 10)
    truths = [
        solve_reference(compute_pendulum_rhs, [theta, omega], times) for theta in grid_values for omega in grid_values
    ]
    clean = create_survey_dataset(STEP, seed)
    noisy = clean.copy()
    noisy[PENDULUM_STATES] += np.random.default_rng(seed).normal(0, 1e-3, (len(clean), 2))
    plotted_runs, errors = {}, {}
    for model in SCHEMES:
        for label, table in (("noisy", noisy), ("clean", clean)):
            network = train(model, table, model_directory, "--seed", seed)
            runs = [run for _, run in predict(network, concatenate_runs(truths)).groupby("run", sort=False)]
            errors[model, label] = [compute_relative_error(run, truth) for run, truth in zip(runs, truths, strict=True)]
        plotted_runs[model] = runs[-6]
        clean_errors = errors[model, "clean"]
        print(
            f"  {model:16} {np.median(clean_errors):.1e}  {max(clean_errors):.1e}  {np.median(errors[model, 'noisy']):.1e}"
        )
    plot_predictions(
        output_directory / "time-steppers.svg", truths[-6], {model: plotted_runs[model] for model in SCHEMES[:5]}
    )
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    for axis, label in zip(figure.subplots(1, 2, sharey=True), ("clean", "noisy"), strict=True):
        axis.boxplot([errors[model, label] for model in SCHEMES])
        axis.set_xticks(range(1, len(SCHEMES) + 1), SCHEMES, rotation=30)
        axis.set(yscale="log", title=f"error from 100 starts, {label} steps")
    figure.savefig(output_directory / "time-stepper-errors.svg")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("build/pendulum"), help="the output directory for the plots"
    )
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    print(run_eqfind("--version").splitlines()[0])
    with tempfile.TemporaryDirectory() as model_directory:
        for evaluate in (evaluate_time_steppers, evaluate_direct_solutions, evaluate_hidden_length):
            evaluate(arguments.output, Path(model_directory), arguments.seed)


if __name__ == "__main__":
    main()
