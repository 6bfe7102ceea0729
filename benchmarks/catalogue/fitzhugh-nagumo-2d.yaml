format: 1
about: An excitable sheet
equations:
  - u_t = du*(u_xx + u_yy) + u - u**3 - v + k
  - v_t = dv*(v_xx + v_yy) + e*(u - g*v)
constants: {du: 0.3, dv: 0.9, k: 0.1, e: 0.3, g: 0.5}
domain: {t: [0, 16, 81], x: [0, 24, 64], y: [0, 24, 64]}
start: {u: 0.8*waves3, v: 0.4*waves3}
boundary: periodic
