format: 1
about: Stripes that form; stiff, of fourth order
equations:
  - u_t = (r - 1)*u - 2*(u_xx + u_yy) - (u_xxxx + 2*u_xxyy + u_yyyy) - u**3
constants: {r: 0.5}
domain: {t: [0, 12, 61], x: [0, 32, 64], y: [0, 32, 64]}
start: {u: 0.5*waves7}
boundary: periodic
