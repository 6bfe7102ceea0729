# The closed form against neural models, all scored on the last third of time. Allow it a quarter of an hour.
format: 1
title: The closed form against neural models
systems:
  - model: advection-diffusion-1d
    neural: {model: [plain, autodiff, pinn, hidden], width: [8, 24]}
  - model: fitzhugh-nagumo-1d
    neural: {model: [plain, autodiff, pinn, hidden], width: [8, 24]}
  - model: fitzhugh-nagumo
    neural: {model: [plain, node], width: [8, 24]}
noise: 0.01
methods: [auto]
seeds: [1, 2, 3]
