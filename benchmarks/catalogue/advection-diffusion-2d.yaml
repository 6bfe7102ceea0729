format: 1
about: A plume in a plane
equations:
  - c_t = -a*c_x - b*c_y + dx*c_xx + dy*c_yy
constants: {a: 0.6, b: -0.35, dx: 0.05, dy: 0.025}
domain: {t: [0, 3, 51], x: [0, 2*pi, 56], y: [0, 2*pi, 56]}
start: {c: exp(0.4*waves3)}
boundary: periodic
