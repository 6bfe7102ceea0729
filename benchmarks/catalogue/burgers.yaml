format: 1
about: Fronts that steepen and diffuse
equations:
  - u_t = -u*u_x + nu*u_xx
constants: {nu: 0.1}
domain: {t: [0, 6, 121], x: [0, 16, 256]}
start: {u: 0.3 + 0.5*waves3}
boundary: periodic
