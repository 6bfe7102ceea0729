format: 1
about: A plume in a volume
equations:
  - c_t = -a*c_x - b*c_y - w*c_z + dx*c_xx + dy*c_yy + dz*c_zz
constants: {a: 0.6, b: -0.35, w: 0.2, dx: 0.06, dy: 0.04, dz: 0.09}
domain: {t: [0, 2, 25], x: [0, 2*pi, 28], y: [0, 2*pi, 28], z: [0, 2*pi, 28]}
start: {c: 4 + waves3}
boundary: periodic
