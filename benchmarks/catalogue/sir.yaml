format: 1
about: An epidemic, closed by a conservation law (a DAE)
equations:
  - s_t = -b*s*i
  - i_t = b*s*i - g*i
  - 0 = s + i + r - 1
constants: {b: 0.5, g: 0.12}
domain: {t: [0, 60, 301]}
start: {s: [0.6, 0.95], i: [0.005, 0.05]}
runs: 3
