format: 1
about: An enzyme that saturates
equations:
  - s_t = j - vmax*s/(km + s)
constants: {j: 0.6, vmax: 1.5, km: 0.3}
domain: {t: [0, 5, 201]}
start: {s: [0.6, 3]}
runs: 4
