format: 1
about: Chaotic flame fronts; stiff, of fourth order
equations:
  - u_t = -u*u_x - a*u_xx - b*u_xxxx
constants: {a: 1, b: 1}
domain: {t: [0, 80, 201], x: [0, 80, 256]}
start: {u: 0.8*waves8}
boundary: periodic
