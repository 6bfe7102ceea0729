# Recovery against noise, for every method; koopman-dual takes only ODEs. Allow it a quarter of an hour.
format: 1
title: Recovery against noise
systems:
  - lorenz
  - rossler
  - van-der-pol
  - lotka-volterra
  - pendulum
  - fitzhugh-nagumo
  - {model: advection-diffusion-1d, methods: [auto, subset, stlsq, lasso, gmdh, pnn, dpnn, koopman]}
  - {model: burgers, methods: [auto, subset, stlsq, lasso, gmdh, pnn, dpnn, koopman]}
  - {model: kdv, methods: [auto, subset, stlsq, lasso, gmdh, pnn, dpnn, koopman]}
  - {model: fisher-kpp, methods: [auto, subset, stlsq, lasso, gmdh, pnn, dpnn, koopman]}
  - {model: fitzhugh-nagumo-1d, methods: [auto, subset, stlsq, lasso, gmdh, pnn, dpnn, koopman]}
noise: [0, 0.01, 0.05, 0.1, 0.2, 0.5]
methods: [auto, subset, stlsq, lasso, gmdh, pnn, dpnn, koopman, koopman-dual]
seeds: {from: 1, to: 5}
limit: 60
