format: 1
about: "Korteweg-de Vries: solitons"
equations:
  - u_t = -a*u*u_x - b*u_xxx
constants: {a: 6, b: 1}
domain: {t: [0, 12, 201], x: [0, 40, 256]}
start: {u: 0.25*waves4}
boundary: periodic
