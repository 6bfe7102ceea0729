format: 1
about: A self-excited oscillator; stiff with --set mu=1000
equations:
  - x_t = v
  - v_t = mu*(1 - x**2)*v - x
constants: {mu: 2}
domain: {t: [0, 30, 1501]}
start: {x: [0.1, 0.5], v: [-0.5, 0.5]}
