# Discovery alone, in seconds: eqfind sweep benchmarks/sweeps/quick.yaml -o quick
format: 1
title: A quick look at recovery
systems: [lorenz, van-der-pol, lotka-volterra, pendulum, fitzhugh-nagumo, advection-diffusion-1d, burgers]
noise: [0, 0.01, 0.05, 0.2]
methods: [auto, stlsq]
seeds: {from: 1, to: 7}
