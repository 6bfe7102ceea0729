format: 1
about: An oscillating reaction
equations:
  - p_t = a + p**2*q - (b + 1)*p
  - q_t = b*p - p**2*q
constants: {a: 1, b: 3}
domain: {t: [0, 20, 801]}
start: {p: [0.3, 3], q: [0.3, 4]}
runs: 3
