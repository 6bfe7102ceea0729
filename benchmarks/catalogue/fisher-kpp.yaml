format: 1
about: A population that invades
equations:
  - n_t = d*n_xx + r*n*(1 - n)
constants: {d: 0.3, r: 1}
domain: {t: [0, 8, 121], x: [0, 60, 256]}
start: {n: 0.9/(1 + exp(5 - 4*waves6))}
boundary: periodic
