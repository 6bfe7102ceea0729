format: 1
about: Wide swings with friction
equations:
  - theta_t = omega
  - omega_t = -g*sin(theta) - d*omega
constants: {g: 9.81, d: 0.25}
domain: {t: [0, 15, 1501]}
start: {theta: [2.2, 2.8], omega: [-0.3, 0.3]}
