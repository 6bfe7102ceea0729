format: 1
about: Growth to a limit
equations:
  - n_t = r*n*(1 - n/k)
constants: {r: 0.8, k: 5000}
domain: {t: [0, 12, 241]}
start: {n: [30, 80]}
