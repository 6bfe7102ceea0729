format: 1
about: Chaotic convection
equations:
  - x_t = sigma*(y - x)
  - y_t = x*(rho - z) - y
  - z_t = x*y - beta*z
constants: {sigma: 10, rho: 28, beta: 2.6666666666666665}
domain: {t: [0, 20, 2001]}
start: {x: [-10, 10], y: [-10, 10], z: [15, 35]}
