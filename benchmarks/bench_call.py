"""The Python part of `make bench`. It takes the arguments of bench.c, and makes the same calls through the module."""

import sys
import time
from collections.abc import Callable

import numpy as np

import eqfind


def main(command: str, *arguments: str) -> None:
    get_setting = dict(argument.split("=", 1) for argument in arguments).get
    data = {}
    if path := get_setting("columns"):
        names = get_setting("names", "").split(",")
        data = dict(zip(names, np.fromfile(path).reshape(len(names), -1), strict=True))
    model, network, output, steps = (
        get_setting("model", ""),
        get_setting("network", ""),
        get_setting("output", ""),
        int(get_setting("steps", 0)),
    )
    times: list[float] = []
    calls: dict[str, Callable[[], object]] = {
        "discover": lambda: eqfind.discover(data, method=get_setting("method", "auto")),
        "terms": lambda: eqfind.terms(data),
        "fit": lambda: eqfind.fit(model, data),
        "export": lambda: eqfind.Model(model).export(get_setting("as", "")),
        "train": lambda: eqfind.train(data, network, output, steps=steps),
        "simulate": lambda: eqfind.simulate(
            model, domain=get_setting("domain", ""), solver=get_setting("solver", "lines")
        ),
        "validate": lambda: eqfind.validate(model, data, solver=get_setting("solver", "lines")),
        "compare": lambda: eqfind.compare(data, network, steps=steps),
        "sweep": lambda: eqfind.sweep(model, f"{output}/{len(times)}"),
    }
    while not times or sum(times) < float(get_setting("min_duration", 0)):
        start_time = time.perf_counter()
        calls[command]()
        times.append(time.perf_counter() - start_time)
    print(min(times))


if __name__ == "__main__":
    main(*sys.argv[1:])
