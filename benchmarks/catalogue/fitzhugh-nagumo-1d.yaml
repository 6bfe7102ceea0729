format: 1
about: An excitable fibre
equations:
  - u_t = du*u_xx + u - u**3 - v + k
  - v_t = dv*v_xx + e*(u - g*v)
constants: {du: 0.3, dv: 0.9, k: 0.1, e: 0.3, g: 0.5}
domain: {t: [0, 30, 201], x: [0, 48, 200]}
start: {u: 0.8*waves8, v: 0.4*waves8}
boundary: periodic
