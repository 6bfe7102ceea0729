"""A PyTorch PINN, trained the usual way (Adam, then L-BFGS, float64), on a clean one-axis case of the suite.

Usage: python torch_pinn.py CASE SECONDS [WIDTH]   (needs torch, pandas, sympy, pyyaml)
It sees the equation, the first frame and the two edges.
It prints the relative L2 error on the whole table as it trains.
"""

import sys
import time
from pathlib import Path

sys.dont_write_bytecode = True
SUITE = Path(__file__).resolve().parent.parent / "suite"
sys.path.insert(0, str(SUITE))
import pandas as pd
import sympy as sp
import torch
import yaml
from score import trials
from systems import parse


def problem(name: str) -> tuple:
    case = yaml.safe_load((SUITE / "cases.yaml").read_text())[name]
    trial = next(trials({name: case}, {"pde": [{"noise": 0}]}, [1]))
    table = pd.read_csv(trial.csv)
    fields = [c for c in table if c not in "tx"]
    known = ((table.t == 0) | (table.x == table.x.min()) | (table.x == table.x.max())).to_numpy()
    return (
        table[["t", "x"]].to_numpy(),
        table[fields].to_numpy(),
        known,
        fields,
        [parse(trial.truth[f + "_t"][0]) for f in fields],
    )


def main() -> None:
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    points, values, known, fields, formulas = problem(sys.argv[1])
    points, values, known = torch.tensor(points), torch.tensor(values), torch.tensor(known)
    budget, width = float(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 32
    names = [f + d for f in fields for d in ("", "_x", "_xx")]
    rates = [sp.lambdify([sp.Symbol(n) for n in names], f, "math") for f in formulas]
    low, high = points.min(0).values, points.max(0).values
    layers = [
        torch.nn.Linear(a, b)
        for a, b in zip([2, width, width, width], [width, width, width, len(fields)], strict=False)
    ]
    for layer in layers:
        torch.nn.init.xavier_normal_(layer.weight)
    net = torch.nn.Sequential(*[m for layer in layers for m in (layer, torch.nn.Tanh())][:-1])
    inner = (low + (high - low) * torch.quasirandom.SobolEngine(2).draw(2000).double()).requires_grad_()

    def solution(at: torch.Tensor) -> torch.Tensor:
        return net(2 * (at - low) / (high - low) - 1)

    def slope(u: torch.Tensor) -> torch.Tensor:
        return torch.autograd.grad(u.sum(), inner, create_graph=True)[0]

    def closure() -> torch.Tensor:
        net.zero_grad()
        first = [(u, slope(u)) for u in solution(inner).T]
        jets = [j for u, g in first for j in (u, g[:, 1], slope(g[:, 1])[:, 1])]
        loss = sum((g[:, 0] - rate(*jets)).square().mean() for (_, g), rate in zip(first, rates, strict=False))
        loss = 1e6 * (
            loss + 10 * (solution(points[known]) - values[known]).square().mean()
        )  # keeps L-BFGS off its floor
        loss.backward(inputs=list(net.parameters()))
        return loss

    adam = torch.optim.Adam(net.parameters(), 3e-3)
    lbfgs = torch.optim.LBFGS(
        net.parameters(),
        max_iter=250,
        history_size=50,
        tolerance_grad=0,
        tolerance_change=0,
        line_search_fn="strong_wolfe",
    )
    began, rounds = time.process_time(), 0
    while time.process_time() - began < budget:
        for optimizer in [adam] * 250 if rounds < 4 else [lbfgs]:
            optimizer.step(closure)
        rounds += 1
        with torch.no_grad():
            print(
                f"{time.process_time() - began:.1f} cpu s  error {(solution(points) - values).norm() / values.norm():.2e}",
                flush=True,
            )


if __name__ == "__main__":
    main()
