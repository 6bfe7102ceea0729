format: 1
about: A rod with cold ends
equations:
  - u_t = d*u_xx
constants: {d: 0.01}
domain: {t: [0, 1, 101], x: [0, 1, 101]}
start: {u: waves4}
boundary: dirichlet 0
