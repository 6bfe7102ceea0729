format: 1
about: Slow reactions beside a fast one (a DAE)
equations:
  - a_t = k - m*a*b
  - b_t = m*a*b - g*b
  - 0 = c - e*a*b**2
constants: {k: 0.4, m: 1.2, g: 0.9, e: 2.5}
domain: {t: [0, 15, 301]}
start: {a: [0.2, 2.5], b: [0.1, 2]}
runs: 4
