format: 1
about: Chaos with one nonlinear term
equations:
  - x_t = -y - z
  - y_t = x + a*y
  - z_t = b + z*(x - c)
constants: {a: 0.2, b: 0.2, c: 5.7}
domain: {t: [0, 80, 4001]}
start: {x: [2, 6], y: [2, 6], z: [0.1, 0.5]}
