format: 1
about: A stiffening spring, of second order
equations:
  - q_tt = -d*q_t - a*q - b*q**3
constants: {d: 0.15, a: 1, b: 2}
domain: {t: [0, 30, 1501]}
start: {q: [1.6, 2.2], q_t: [-0.5, 0.5]}
