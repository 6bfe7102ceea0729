format: 1
about: A damped string, of second order
equations:
  - u_tt = c**2*u_xx - d*u_t
constants: {c: 1.2, d: 0.2}
domain: {t: [0, 10, 161], x: [0, 20, 128]}
start: {u: waves6, u_t: 0.5*waves6}
boundary: periodic
